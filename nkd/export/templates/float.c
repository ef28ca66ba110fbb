/* Inlining with constant sizes and loop unrolling let the compiler keep the sums in registers. */
#if defined(__GNUC__) && !defined(__OPTIMIZE_SIZE__) && (defined(__clang__) || __GNUC__ >= 8)
#define NKD_INLINE static inline __attribute__((always_inline, unused))
#else
#define NKD_INLINE NKD_FUNCTION
#endif
#if defined(__GNUC__) && !defined(__OPTIMIZE_SIZE__) && !defined(__clang__) && __GNUC__ >= 8
#define NKD_UNROLL _Pragma("GCC unroll 8")
#else
#define NKD_UNROLL
#endif

/* Piecewise-linear encoding: an input is clamp((x - low) * scale, 0, 1), or `fill` if x is NaN.
 * `offset` is the byte offset of x in the record. */
static const struct nkd_ramp {
    float low, scale, fill;
    uint16_t offset;
} nkd_ramps[] = {
${ramps}
};

${layers}
/* sums += value * row */
NKD_INLINE void nkd_add_row(float *sums, int width, const float *row, float value)
{
    NKD_UNROLL
    for (int j = 0; j < width; j++) sums[j] += value * row[j];
}

/* Adds the weight row of the one-hot input for `code`. An unknown code adds nothing. */
NKD_INLINE void nkd_add_category(float *sums, int code, int category_count, ptrdiff_t first_input)
{
    if (code > 0 && code <= category_count)
        nkd_add_row(sums, ${width}, nkd_weights_0 + (first_input + code - 1) * ${width}, 1.0f);
}

/* outputs = relu(inputs) @ weights + bias */
NKD_INLINE void nkd_apply_layer(const float *inputs, int input_count, float *outputs, int output_count,
                                const float *weights, const float *bias)
{
    for (int j = 0; j < output_count; j++) outputs[j] = bias[j];
    for (ptrdiff_t i = 0; i < input_count; i++)
        nkd_add_row(outputs, output_count, weights + i * output_count, inputs[i] > 0 ? inputs[i] : 0.0f);
}

/* Writes each attack class's logit minus the normal logit to `margins`. */
NKD_FUNCTION void nkd_compute_margins(const nkd_record *record, float *margins)
{
    float ${sums};
    float *const accumulator = sums_0; /* the first layer's sums */
    for (int j = 0; j < ${width}; j++) sums_0[j] = nkd_bias_0[j];
    for (ptrdiff_t i = 0; i < NKD_RAMP_COUNT; i++) {
        const struct nkd_ramp *ramp = &nkd_ramps[i];
        uint32_t bits;
        float value;
        nkd_copy_word(&bits, (const char *)record + ramp->offset);
        nkd_copy_word(&value, &bits);
        if ((bits & 0x7FFFFFFFu) > 0x7F800000u) { /* a bitwise NaN test, which -ffast-math does not remove */
            value = ramp->fill;
        } else {
            if (value <= ramp->low) continue;
            value = (value - ramp->low) * ramp->scale;
            value = value < 1.0f ? value : 1.0f;
        }
        nkd_add_row(accumulator, ${width}, nkd_weights_0 + i * ${width}, value);
    }
${categories}
${later_layers}
}
