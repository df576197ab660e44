/* What the user could ask for to make this run much faster. */
#include "runtime/cuda/gpu.h"

/* Half a millisecond in float on the fastest GPUs. With less, launches take the time, and tensor cores would not help.
 */
static const double MANY_FLOPS = 2e10;

void dpt_cuda_count_product(const dpt_node *node, double multiplications)
{
    if (node->device->index == 0)
        dpt_cuda_of(node->device)->flops += 2 * multiplications;
}

static void advise_on_gpus(const dpt_cuda *cuda)
{
    int idle = cuda->offered_gpus - cuda->neighbours * cuda->shard->devices;
    if (idle > 0)
        dpt_say("note: %d of the %d GPUs stand%s idle; compile with more --devices or --shards, or name those to use "
                "with --gpus",
                idle, cuda->offered_gpus, idle == 1 ? "s" : "");
}

static void advise_on_precision(const dpt_cuda *cuda)
{
    const dpt_shard *shard = cuda->shard;
    struct cudaDeviceProp properties;
    if (shard->precision != DPT_FLOAT || cuda->flops < MANY_FLOPS ||
        cudaGetDeviceProperties(&properties, cuda->gpus->ordinal) || properties.major < 7)
        return;
    if (properties.major == 7)
        dpt_say("note: float leaves this GPU's tensor cores idle; for speed, compile with --dtype float16");
    else if (!shard->options.tf32)
        dpt_say(
            "note: float leaves this GPU's tensor cores idle; for speed, give --tf32, or compile with --dtype bf16");
    else
        dpt_say("note: tensor cores multiply twice as fast in bf16 as in TF32; for speed, compile with --dtype bf16");
}

void dpt_cuda_advise(const dpt_shard *shard)
{
    advise_on_gpus(shard->own);
    advise_on_precision(shard->own);
}
