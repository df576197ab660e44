#define LANES 16
#define INSTRUCTIONS "avx512f,avx512bw,avx512vl,fma"
#define IMAGE_CODE dpt_image_code_16
#include "runtime/cpu/vector_images.h"
