/* The compiler cannot keep a window's maximum in a register, so max pooling has vector code of its own. That takes the
 * place of the shared formulas, and forward it reads and writes bf16 too. */
#include "runtime/cpu/images.h"
#include "runtime/kernels/kernels.h"

void dpt_cpu_max_pool(dpt_node *node)
{
    dpt_kernel shared = dpt_kernel_find(NULL, node->signature->kind);
    node->variant = shared.variant;
    node->takes_narrow = dpt_image_code_of(node->device) ? !dpt_node_is_gradient(node) : shared.takes_narrow;
    shared.prepare(node);
}

bool dpt_cpu_launch_max_pool(dpt_device *device, dpt_formula formula, const dpt_args *args)
{
    const dpt_image_code *code = dpt_image_code_of(device);
    bool is_forward = formula == DPT_F_max_pool;
    if ((!is_forward && formula != DPT_F_max_pool_gradient) || !code)
        return false;
    int64_t images = args->rows / (is_forward ? args->pool.out[0] : args->pool.in[0]);
#pragma omp parallel for schedule(static) if (dpt_cpu_of(device)->threads > 1)
    for (int64_t image = 0; image < images; image++)
        (is_forward ? code->max_pool : code->max_pool_gradient)(args, image);
    return true;
}
