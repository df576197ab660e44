/* Defines IMAGE_CODE for vectors of LANES floats and, on x86, those INSTRUCTIONS. images.h has the contract. */
#include "runtime/cpu/vector_norm.h"
#include "runtime/cpu/vector_pool.h"
#include "runtime/cpu/vector_taps.h"

const dpt_image_code IMAGE_CODE = {measure,          normalise, sum_gradient,         norm_gradient,
                                   copy_to_band,     convolve,  add_weight_gradients, max_pool,
                                   max_pool_gradient};
