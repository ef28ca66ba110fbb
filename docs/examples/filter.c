/* Reads CSV with a header, or a Zeek log, from standard input, and prints verdict,score for each line as it arrives.
 * It works with any model in either C format. The manual's reference for exports specifies the input format.
 *
 *     nkd export -m model.npz --format c -o model.h
 *     cc -O2 -I. filter.c -o filter
 *     ./filter < flows.csv
 */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

enum { MAX_COLUMNS = 2000, MAX_LINE_BYTES = 1 << 16 };
#define NUMERIC_NAME(field, name) name,
#define CATEGORICAL_NAME(field, name, code) name,
static const char *const names[] = {NKD_EACH_NUMBER(NUMERIC_NAME) NKD_EACH_CATEGORY(CATEGORICAL_NAME)};
enum { FIELD_COUNT = sizeof names / sizeof *names };
static const char *const host_names[] = {NKD_EACH_HOST_FEATURE(NUMERIC_NAME) NULL}; /* optional columns */

static char line[MAX_LINE_BYTES], *values[MAX_COLUMNS];
static int column_indices[FIELD_COUNT]; /* each record field's column index in the header */
static int host_indices[sizeof host_names / sizeof *host_names]; /* likewise, or -1 */
static int column_count;    /* the number of columns in the header, or 0 before it is read */
static long line_number;
static int exit_status;

/* Prints an error for the current line, sets the exit status, and returns 0. */
static int report_error(const char *message, const char *detail)
{
    fprintf(stderr, "line %ld: %s%s\n", line_number, message, detail);
    exit_status = 1;
    return 0;
}

/* Reads up to LF, CR or both. Returns 0 at the end of the input, and -1 for a line that `line` cannot hold. */
static int read_line(void)
{
    static int is_after_cr;
    int length = 0, is_valid = 1, character = getchar();
    if (is_after_cr && character == '\n') character = getchar();
    if (character == EOF) return 0;
    for (; character != EOF && character != '\n' && character != '\r'; character = getchar())
        if (character && length < MAX_LINE_BYTES - 1) line[length++] = (char)character;
        else is_valid = 0;
    line[length] = '\0';
    is_after_cr = character == '\r';
    line_number++;
    return is_valid ? 1 : -1;
}

/* Splits `text` in place into `values`, without surrounding spaces and quotes. Returns the number of values, or -1
 * for an unterminated quote. */
static int split_line(char *text, char separator, int has_quotes)
{
    int count = 0, is_last = 0;
    while (!is_last && count < MAX_COLUMNS) {
        char *end = text += strspn(text, " ");
        int is_quoted = has_quotes && *text == '"';
        values[count++] = end;
        for (text += is_quoted; *text && (is_quoted || *text != separator); text++)
            if (is_quoted && *text == '"' && text[1] != '"') is_quoted = 0;
            else *end++ = *(text += is_quoted && *text == '"'); /* "" is an escaped quote */
        if (is_quoted) return -1;
        is_last = !*text++;
        while (end > values[count - 1] && end[-1] == ' ') end--;
        *end = '\0';
    }
    return count;
}

/* Returns whether two strings are equal, ignoring case and the characters in `ignored`. */
static int is_same_text(const char *left, const char *right, const char *ignored)
{
    for (;; left++, right++) {
        left += strspn(left, ignored), right += strspn(right, ignored);
        if (tolower((unsigned char)*left) != tolower((unsigned char)*right)) return 0;
        if (!*left) return 1;
    }
}

/* Returns the index of the column with exactly this name, or else of one that differs in case and separators, or -1. */
static int find_column(const char *name, int count)
{
    for (int column = 0; column < count; column++)
        if (!strcmp(name, values[column])) return column;
    for (int column = 0; column < count; column++)
        if (is_same_text(name, values[column], " _-./:")) return column;
    return -1;
}

/* Returns whether the first `count` entries of `values` name over half of the model's columns. */
static int is_header(int count)
{
    int found_count = 0, missing_count = 0;
    for (int field = 0; field < FIELD_COUNT && 2 * missing_count < FIELD_COUNT; field++)
        if (find_column(names[field], count) < 0) missing_count++;
        else found_count++;
    return 2 * found_count > FIELD_COUNT;
}

static void parse_header(int count)
{
    column_count = count;
    for (int field = 0; field < FIELD_COUNT; field++)
        if ((column_indices[field] = find_column(names[field], count)) < 0) {
            report_error("the header has no column ", names[field]);
            exit(1);
        }
    for (int field = 0; host_names[field]; field++) host_indices[field] = find_column(host_names[field], count);
}

/* Parses `value` into `field`, which is unchanged for a missing value. Returns 0 if `value` is not a number. */
static int parse_number(float *field, const char *value, const char *name)
{
    static const char *const missing[] = {"", "?", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "(empty)"};
    char *end;
    const double number = strtod(value, &end);
    if (*value && !*end) return *field = (float)number, 1;
    if (is_same_text(value, "true", "") || is_same_text(value, "false", ""))
        return *field = (float)is_same_text(value, "true", ""), 1;
    for (size_t i = 0; i < sizeof missing / sizeof *missing; i++)
        if (is_same_text(value, missing[i], "")) return 1;
    return !strcmp(value, "-") || report_error("not a number in ", name);
}

/* Prints a row's verdict. Returns 0 if the row cannot be read. */
static int score_row(int count)
{
    nkd_record record = nkd_empty_record();
    const int *column = column_indices;
    if (count < 0) return report_error("a quote is never closed", "");
    while (count > column_count && !*values[count - 1]) count--;
    if (count != column_count) return report_error("the number of values differs from the header's", "");
#define READ_NUMBER(field, name) if (!parse_number(&record.field, values[*column++], name)) return 0;
#define READ_CATEGORY(field, name, code) record.field = code(values[*column++]);
    NKD_EACH_NUMBER(READ_NUMBER)
    NKD_EACH_CATEGORY(READ_CATEGORY)
    column = host_indices;
#define READ_HOST_FEATURE(field, name) if (*column < 0) column++; else READ_NUMBER(field, name)
    NKD_EACH_HOST_FEATURE(READ_HOST_FEATURE)
    (void)parse_number; /* unused if the model has no numeric columns */
    printf("%s,%.7g\n", nkd_class_name(nkd_classify(&record)), (double)nkd_score(&record) / NKD_SCORE_SCALE);
    return 1;
}

int main(void)
{
    char separator = ',';
    int is_zeek = 0, read_status;
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ); /* flushes each verdict immediately, also to a pipe */
    puts("verdict,score");
    while (!ferror(stdout) && (read_status = read_line()) != 0 && !ferror(stdin)) {
        char *text = line + (strncmp(line, "\357\273\277", 3) ? 0 : 3); /* a byte-order mark */
        const int is_zeek_header = !strncmp(text, "#fields\t", 8);
        const int is_comment = *text == '#' && !is_zeek_header;
        int count;
        if (read_status < 0) {
            report_error("the line is too long, or holds binary data", "");
            puts("error,");
            continue;
        }
        if (!text[strspn(text, " \t,\"")]) continue;
        if (is_zeek_header) text += 8, is_zeek = 1;
        if (is_zeek_header || !column_count) separator = strchr(text, '\t') ? '\t' : ',';
        count = split_line(text, separator, !is_zeek);
        if (is_comment && (is_zeek || (count != column_count && !is_header(count)))) continue;
        if (is_zeek_header || !column_count || is_header(count)) parse_header(count);
        else if (!score_row(count)) puts("error,");
    }
    if (ferror(stdin) || ferror(stdout) || fflush(stdout) != 0) {
        perror(ferror(stdin) ? "filter: cannot read standard input" : "filter: cannot write to standard output");
        return 1;
    }
    if (!column_count) report_error("the input ends with no header", "");
    return exit_status;
}
