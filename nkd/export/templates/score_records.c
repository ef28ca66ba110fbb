/* Reads packed records (floats, host features, then category codes) from the file argv[1], and writes each record's
 * score and class to the file argv[2] as two doubles. */
#include <stdio.h>
#include "model.h"

int main(int argc, char **argv)
{
    FILE *input = argc == 3 ? fopen(argv[1], "rb") : NULL, *output = input ? fopen(argv[2], "wb") : NULL;
    if (!output) return 1;
    for (;;) {
        nkd_record record = nkd_empty_record();
        double result[2];
#define READ_NUMBER(field, name) if (fread(&record.field, sizeof record.field, 1, input) != 1) break;
#define READ_CATEGORY(field, name, code) READ_NUMBER(field, name)
        NKD_EACH_NUMBER(READ_NUMBER)
        NKD_EACH_HOST_FEATURE(READ_NUMBER)
        NKD_EACH_CATEGORY(READ_CATEGORY)
        result[0] = (double)nkd_score(&record);
        result[1] = nkd_classify(&record);
        if (fwrite(result, sizeof result, 1, output) != 1) return 1;
    }
    return fclose(input) | fclose(output);
}
