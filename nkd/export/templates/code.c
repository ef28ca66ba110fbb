NKD_PUBLIC uint8_t ${function}(const char *text)
{
    static const char *const names[] = {
${names}
    };
    return nkd_find_category(text, names, ${count}, ${match_case});
}
