/* Piecewise-linear encoding in fixed point. With q = x * 2^exponent, an input is
 * clamp(q - low, 0, width) * gain / 2^16, or `fill` if x is NaN.
 * The exporter has verified that no input can overflow a 32-bit sum. */
static const struct nkd_ramp {
    int32_t low;
    uint32_t gain;
    uint16_t width;
    int16_t fill;
    uint8_t exponent_bias; /* 127 - exponent */
    uint8_t skip_count;    /* the number of following ramps that are 0 whenever this one is */
    uint16_t offset;       /* of x in the record, in bytes */
} nkd_ramps[] = {
${ramps}
};

${layers}
/* Converts the `bits` of a float x to the integer x * 2^exponent, truncated and saturated at 30 bits. */
NKD_FUNCTION int32_t nkd_to_fixed_point(uint32_t bits, int exponent_bias)
{
    const int power = (int)(bits << 1 >> 24) - exponent_bias; /* of the leading bit */
    int32_t magnitude = 0x3FFFFFFF;
    if (power < 0) return 0;
    if (power < 30 && bits << 1 < 0xFF000000u)
        magnitude = (int32_t)((bits << 8 | 0x80000000u) >> (31 - power));
    return bits >> 31 ? -magnitude : magnitude;
}

/* Accumulates value * row into a layer's sums, for a sequence of weight rows. It has three optimisations for
 * microcontrollers:
 * - Rows are added in pairs, which halves the loads and stores of the sums.
 * - Weights are stored with an offset of 128, since a signed byte is slower to load. nkd_finish_sums subtracts the
 *   offset. Until then the sums may wrap around, so they are unsigned.
 * - The loop is unrolled eight times. */
struct nkd_accumulator {
    uint32_t *sums, *end;
    const uint8_t *pending_row;
    uint32_t pending_value; /* 0 if no row is pending */
    uint32_t value_sum;     /* the sum of all values added */
};

NKD_FUNCTION void nkd_start_sums(struct nkd_accumulator *accumulator, int32_t *sums, int width, const int32_t *bias)
{
    accumulator->sums = (uint32_t *)sums;
    accumulator->end = accumulator->sums + width;
    accumulator->pending_row = 0;
    accumulator->pending_value = accumulator->value_sum = 0;
    while (width--) sums[width] = bias[width];
}

NKD_FUNCTION void nkd_add_row(struct nkd_accumulator *accumulator, const uint8_t *row, uint32_t value)
{
    const uint32_t paired_value = accumulator->pending_value;
    if (!paired_value) {
        accumulator->pending_row = row;
        accumulator->pending_value = value;
        return;
    }
    const uint8_t *paired_row = accumulator->pending_row;
    uint32_t *sums = accumulator->sums, *const end = accumulator->end;
    accumulator->pending_value = 0;
    accumulator->value_sum += value + paired_value;
#define NKD_ADD(j) sums[j] += value * row[j] + paired_value * paired_row[j]
    for (; (end - sums) & 7; sums++, row++, paired_row++) NKD_ADD(0);
    for (; sums != end; sums += 8, row += 8, paired_row += 8)
        NKD_ADD(0), NKD_ADD(1), NKD_ADD(2), NKD_ADD(3), NKD_ADD(4), NKD_ADD(5), NKD_ADD(6), NKD_ADD(7);
#undef NKD_ADD
}

NKD_FUNCTION void nkd_finish_sums(struct nkd_accumulator *accumulator)
{
    if (accumulator->pending_value) nkd_add_row(accumulator, accumulator->pending_row, 0);
    const uint32_t offset_sum = 128 * accumulator->value_sum, *const end = accumulator->end;
    uint32_t *sum = accumulator->sums;
    do *sum -= offset_sum;
    while (++sum != end);
}

/* Adds the weight row of the one-hot input for `code`. An unknown code adds nothing. */
NKD_FUNCTION void nkd_add_category(struct nkd_accumulator *accumulator, int code, int category_count,
                                   ptrdiff_t first_input)
{
    const ptrdiff_t input = first_input + code - 1;
    if (code > 0 && code <= category_count)
        nkd_add_row(accumulator, nkd_weights_0 + input * ${width}, nkd_category_levels[input - NKD_RAMP_COUNT]);
}

/* outputs = min(relu(inputs) >> shift, max_activation) @ weights + bias */
NKD_FUNCTION void nkd_apply_layer(const int32_t *inputs, int input_count, int32_t *outputs, int output_count,
                                  const uint8_t *weights, const int32_t *bias, const uint8_t *shift,
                                  int32_t max_activation)
{
    struct nkd_accumulator accumulator[1];
    nkd_start_sums(accumulator, outputs, output_count, bias);
    while (input_count--) {
        int32_t value = inputs[input_count];
        if (value <= 0) continue;
        value >>= shift[input_count];
        nkd_add_row(accumulator, weights + (ptrdiff_t)input_count * output_count,
                    (uint32_t)(value < max_activation ? value : max_activation));
    }
    nkd_finish_sums(accumulator);
}

/* Writes each attack class's logit minus the normal logit to `margins`. */
NKD_FUNCTION void nkd_compute_margins(const nkd_record *record, int32_t *margins)
{
    int32_t ${sums};
    struct nkd_accumulator accumulator[1];
    nkd_start_sums(accumulator, sums_0, ${width}, nkd_bias_0);
    for (const struct nkd_ramp *ramp = nkd_ramps; ramp < nkd_ramps + NKD_RAMP_COUNT; ramp++) {
        uint32_t bits;
        int32_t value = 0;
        nkd_copy_word(&bits, (const char *)record + ramp->offset);
        if (bits << 1 > 0xFF000000u) { /* NaN */
            value = ramp->fill;
        } else {
            if (bits) value = nkd_to_fixed_point(bits, ramp->exponent_bias);
            value -= ramp->low;
            if (value <= 0) {
                ramp += ramp->skip_count;
                continue;
            }
            if (value > ramp->width) value = ramp->width;
            value = (int32_t)(((uint32_t)value * ramp->gain + 0x8000u) >> 16);
        }
        nkd_add_row(accumulator, nkd_weights_0 + (ramp - nkd_ramps) * ${width}, (uint32_t)value);
    }
${categories}
    nkd_finish_sums(accumulator);
${later_layers}
}
