/* The weights and the function definitions for the header of the same name. Compile this file once.
 * From the model: ${origin}
 */
#include "${header}"

#if NKD_EXPORT != ${export_id}
#error "this file and its header are from different exports; export both again"
#endif
${definitions}
