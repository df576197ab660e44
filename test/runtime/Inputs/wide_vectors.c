/* Linked before the runtime, this makes it take the paths and layouts of a CPU with AVX-512, on one that has none. */
#define LANES 16
#define VECTOR_CODE dpt_vector_code_16
#define IMAGE_CODE dpt_image_code_16
#include "runtime/cpu/vector_body.h"
#include "runtime/cpu/vector_images.h"

#include <dnnl.h>

dnnl_cpu_isa_t dnnl_get_effective_cpu_isa(void)
{
    return dnnl_cpu_isa_avx512_core;
}
