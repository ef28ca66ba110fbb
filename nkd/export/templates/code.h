
NKD_PUBLIC uint8_t ${function}(const char *text);
${constants}
