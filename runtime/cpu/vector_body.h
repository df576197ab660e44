/* Defines VECTOR_CODE for vectors of LANES floats and, on x86, those INSTRUCTIONS. vector.h has the contract. */
#include "runtime/cpu/vector_pack.h"
#include "runtime/cpu/vector_product.h"
#include "runtime/cpu/vector_softmax.h"
#include "runtime/cpu/vector_winograd.h"

const dpt_vector_code VECTOR_CODE = {LANES, multiply, pack, softmax, softmax_gradient, &winograd_6, &winograd_8};
