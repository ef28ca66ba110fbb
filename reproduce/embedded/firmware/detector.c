/* The code that a device links to score a record. Flash usage is measured by linking this file alone. */
#include "model.h"

void detector_clear(nkd_record *record)
{
    *record = nkd_empty_record();
}

int32_t detector_score(const nkd_record *record)
{
    return nkd_score(record);
}

/* Sets the categorical fields from strings. Only a device that calls this links the category names. */
void detector_name(nkd_record *record, const char *const *texts)
{
#define SET_CATEGORY(field, name, code) record->field = code(*texts++);
    NKD_EACH_CATEGORY(SET_CATEGORY)
    (void)record, (void)texts;
}
