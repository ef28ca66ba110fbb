/* Benchmarks the C export against emlearn. For each repeat it prints the seconds per record of nkd and of emlearn, and
 * the fraction of equal verdicts. */
#include <stdio.h>
#include <time.h>
#include "model.h"
#include "peer.h"

enum { PASS_COUNT = 20 };
static nkd_record records[ROWS];
static float inputs[ROWS][INPUTS];
static volatile int nkd_verdicts[ROWS], baseline_verdicts[ROWS];

int main(void)
{
    FILE *record_file = fopen("records", "rb"), *input_file = fopen("inputs", "rb");
    if (!record_file || !input_file || fread(inputs, sizeof inputs, 1, input_file) != 1) return 1;
    for (int row = 0; row < ROWS; row++) {
#define READ_NUMBER(field, name) \
    if (fread(&records[row].field, sizeof records[row].field, 1, record_file) != 1) return 1;
#define READ_CATEGORY(field, name, code) READ_NUMBER(field, name)
        NKD_EACH_NUMBER(READ_NUMBER)
        NKD_EACH_CATEGORY(READ_CATEGORY)
    }
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        const double divisor = (double)CLOCKS_PER_SEC * ROWS * PASS_COUNT;
        clock_t start = clock(), middle;
        int equal_count = 0;
        for (int i = 0; i < ROWS * PASS_COUNT; i++) nkd_verdicts[i % ROWS] = nkd_score(&records[i % ROWS]) > 0;
        middle = clock();
        for (int i = 0; i < ROWS * PASS_COUNT; i++)
            baseline_verdicts[i % ROWS] = peer_predict(inputs[i % ROWS], INPUTS);
        printf("%g %g ", (middle - start) / divisor, (clock() - middle) / divisor);
        for (int row = 0; row < ROWS; row++) equal_count += nkd_verdicts[row] == baseline_verdicts[row];
        printf("%g\n", (double)equal_count / ROWS);
    }
    return 0;
}
