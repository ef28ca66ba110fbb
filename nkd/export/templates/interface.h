/* A network-intrusion detector in C99, with no heap, no libm and no global state.
 * From the model: ${origin}
 *
 *     nkd_record record = nkd_empty_record();
${usage}
 *     ... and so on for every field ...
 *     if (nkd_score(&record) > 0) alarm();
 *
 * A score above 0 is an attack. ${score_note}
 * Numeric fields hold raw, unscaled values, and NaN is a missing value.
 * Categorical fields hold codes, and 0 is an unknown category.
 * The fields and their source columns:
 *
${field_descriptions}
 */
#if (defined(NKD_EXPORT) && NKD_EXPORT != ${export_id}) || (!defined(NKD_EXPORT) && defined(NKD_CLASSES))
#error "two different exports have the same name; export one of them again with another --name"
#elif !defined(NKD_EXPORT)
#define NKD_EXPORT ${export_id} /* a checksum of the model, the format and the options */
#define NKD_FINGERPRINT ${fingerprint} /* of the model, as `nkd info` prints it */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#define NKD_FUNCTION static inline __attribute__((unused))
#else
#define NKD_FUNCTION static inline
#endif
#define NKD_PUBLIC ${linkage}

#define NKD_CLASSES ${class_count}
#define NKD_SCORE_SCALE ${scale}

typedef ${score_type} nkd_score_t;

typedef struct {
${fields}
} nkd_record;

/* X macros over the record's fields: X(field, column name) and X(field, column name, code function). */
#define NKD_EACH_NUMBER(X)${each_number}
#define NKD_EACH_CATEGORY(X)${each_category}
/* The optional numeric fields, which NKD_EACH_NUMBER omits. 0 or NaN means that the source has no history. */
#define NKD_EACH_HOST_FEATURE(X)${each_host_feature}

NKD_PUBLIC nkd_record nkd_empty_record(void);          /* every field is missing */
NKD_PUBLIC nkd_score_t nkd_score(const nkd_record *record);
NKD_PUBLIC int nkd_classify(const nkd_record *record); /* 0 is normal */
NKD_PUBLIC const char *nkd_class_name(int index);
${categories}${tracker}${definitions}
#ifdef __cplusplus
}
#endif
#endif
