#define LANES 16
#define INSTRUCTIONS "avx512f,fma"
#define VECTOR_CODE dpt_vector_code_16
#include "runtime/cpu/vector_body.h"
