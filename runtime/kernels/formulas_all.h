/* The bodies of all the formulas, for the one file of each back end that instantiates them. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_ALL_H
#define DPT_RUNTIME_KERNELS_FORMULAS_ALL_H

#include "runtime/kernels/formulas_elementwise.h"
#include "runtime/kernels/formulas_image.h"
#include "runtime/kernels/formulas_loss.h"
#include "runtime/kernels/formulas_norm.h"
#include "runtime/kernels/formulas_precision.h"
#include "runtime/kernels/formulas_update.h"

#endif
