#define NKD_RAMP_COUNT ${ramp_count}

/* Copies four aligned bytes. This is type punning that is valid in C and C++ and needs no floating-point unit. */
NKD_FUNCTION void nkd_copy_word(void *destination, const void *source)
{
#if defined(__GNUC__) && defined(__OPTIMIZE__) /* unoptimised, this would call memcpy */
    __builtin_memcpy(__builtin_assume_aligned(destination, __alignof__(float)),
                     __builtin_assume_aligned(source, __alignof__(float)), 4);
#else
    for (int i = 0; i < 4; i++) ((unsigned char *)destination)[i] = ((const unsigned char *)source)[i];
#endif
}

NKD_PUBLIC nkd_record nkd_empty_record(void)
{
    const uint32_t nan_bits = 0x7FC00000u, zero_bits = 0;
    nkd_record record;
#define NKD_SET_MISSING(field, name) nkd_copy_word(&record.field, &nan_bits);
    NKD_EACH_NUMBER(NKD_SET_MISSING)
${other_fields}
    (void)nan_bits, (void)zero_bits;
    return record;
}

/* Returns `text` after any leading spaces, tabs, line terminators and UTF-8 no-break spaces. */
NKD_FUNCTION const char *nkd_skip_spaces(const char *text)
{
    for (;; text++) {
        if (text[0] == '\302' && text[1] == '\240') text++;
        else if (*text != ' ' && *text != '\t' && *text != '\r' && *text != '\n') return text;
    }
}

NKD_FUNCTION int nkd_fold_case(char character, int match_case)
{
    return !match_case && character >= 'A' && character <= 'Z' ? character - 'A' + 'a' : character;
}

/* Returns the 1-based index of `text` in `names`, ignoring surrounding whitespace, or 0 if it is not found. */
NKD_FUNCTION uint8_t nkd_find_category(const char *text, const char *const *names, int count, int match_case)
{
    text = nkd_skip_spaces(text ? text : "");
    for (int i = 0; i < count; i++) {
        const char *name = names[i], *cursor = text;
        for (; *name && nkd_fold_case(*name, match_case) == nkd_fold_case(*cursor, match_case); name++) cursor++;
        if (!*name && !*nkd_skip_spaces(cursor)) return (uint8_t)(i + 1);
    }
    return 0;
}

${code_functions}
${network}
/* Writes `score`, and returns the class with the maximum logit. That is 0 (normal) if and only if score <= 0. */
NKD_FUNCTION int nkd_predict(const nkd_record *record, nkd_score_t *score)
{
    nkd_score_t margins[NKD_CLASSES - 1];
    int max_index = 0;
    nkd_compute_margins(record, margins);
    for (int i = 1; i < NKD_CLASSES - 1; i++)
        if (margins[i] > margins[max_index]) max_index = i;
    *score = margins[max_index];
    return *score > 0 ? max_index + 1 : 0;
}

NKD_PUBLIC nkd_score_t nkd_score(const nkd_record *record)
{
    nkd_score_t score;
    nkd_predict(record, &score);
    return score;
}

NKD_PUBLIC int nkd_classify(const nkd_record *record)
{
    nkd_score_t score;
    return nkd_predict(record, &score);
}

NKD_PUBLIC const char *nkd_class_name(int index)
{
    static const char *const names[] = {
${class_names}
    };
    return index >= 0 && index < NKD_CLASSES ? names[index] : "";
}
