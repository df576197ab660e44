#define LANES 8
#define INSTRUCTIONS "avx2,fma"
#define VECTOR_CODE dpt_vector_code_8
#include "runtime/cpu/vector_body.h"
