#define LANES 8
#define INSTRUCTIONS "avx2,fma"
#define IMAGE_CODE dpt_image_code_8
#include "runtime/cpu/vector_images.h"
