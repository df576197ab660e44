/* Which GPU each device gets, and what then carries the sums. GPUs are told apart by their UUIDs, so it does not matter
 * what machines are called, or how each shard's GPUs are numbered. */
#include "runtime/cuda/gpu.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

typedef DPT_VEC(int) ordinals;

static dpt_status list_gpus(dpt_arena *arena, const char *text, ordinals *out)
{
    int count = 0;
    DPT_TRY(DPT_CUDA(cudaGetDeviceCount, &count));
    for (int g = 0; !text && g < count; g++)
        DPT_PUSH(arena, *out, g);
    for (const char *at = text; at;) {
        char *end;
        long ordinal = strtol(at, &end, 10);
        if (!isdigit((unsigned char)*at) || (*end && *end != ','))
            return dpt_error("--gpus: expected numbers and commas, such as 0,2, found '%s'", text);
        if (ordinal >= count)
            return dpt_error("--gpus: there is no GPU %.*s; this process sees %d, numbered from 0", (int)(end - at), at,
                             count);
        DPT_FOR (earlier, *out)
            if (earlier == ordinal)
                return dpt_error("--gpus: GPU %ld is named twice; name it once, and devices will share it", ordinal);
        DPT_PUSH(arena, *out, (int)ordinal);
        at = *end ? end + 1 : NULL;
    }
    return DPT_OK;
}

/* Folds the GPU's UUID into IDENTITY. */
static dpt_status identify(int ordinal, uint64_t *identity)
{
    struct cudaDeviceProp properties;
    DPT_TRY(DPT_CUDA(cudaGetDeviceProperties, &properties, ordinal));
    for (size_t i = 0; i < sizeof properties.uuid.bytes; i++)
        *identity = dpt_random_bits(*identity, (uint8_t)properties.uuid.bytes[i]);
    return DPT_OK;
}

/* To NCCL, a GPU that is seen under another NCCL_HOSTID is another GPU. So one card is enough to test it. */
static dpt_status identify_for_nccl(int ordinal, uint64_t *identity)
{
    for (const char *host = getenv("NCCL_HOSTID"); host && *host; host++)
        *identity = dpt_random_bits(*identity, (uint8_t)*host);
    return identify(ordinal, identity);
}

/* Shards that have the same GPUs to choose from take them in turn. Graphs are for all shards or for none. */
static dpt_status take_gpus(dpt_cuda *cuda, const ordinals *offered)
{
    dpt_shard *shard = cuda->shard;
    size_t shards = (size_t)dpt_world_size(shard->world), rank = (size_t)dpt_world_rank(shard->world), first = 0;
    struct offer {
        uint64_t identity, is_observed;
    } *offers = DPT_NEW(&cuda->arena, struct offer, shards);
    offers[rank].is_observed = shard->options.is_observed;
    DPT_FOR (ordinal, *offered)
        DPT_TRY(identify(ordinal, &offers[rank].identity));
    DPT_TRY(dpt_world_allgather(shard->world, offers, sizeof *offers));
    cuda->uses_graphs = shard->devices == 1;
    cuda->offered_gpus = (int)offered->count;
    for (size_t s = 0; s < shards; s++) {
        first += s < rank && offers[s].identity == offers[rank].identity ? (size_t)shard->devices : 0;
        cuda->neighbours += offers[s].identity == offers[rank].identity;
        cuda->uses_graphs &= !offers[s].is_observed;
    }
    cuda->gpu_count = (int)offered->count < shard->devices ? (int)offered->count : shard->devices;
    cuda->gpus = DPT_NEW(&cuda->arena, dpt_gpu, (size_t)cuda->gpu_count);
    for (int d = 0; d < shard->devices; d++) {
        dpt_gpu *gpu = cuda->replicas[d].gpu = &cuda->gpus[d % cuda->gpu_count];
        gpu->ordinal = offered->items[(first + (size_t)d) % offered->count];
        gpu->replicas++;
    }
    return DPT_OK;
}

/* NCCL refuses two ranks on one GPU, so it joins the shards only if no two of them share one. */
static dpt_status choose_route(dpt_cuda *cuda)
{
    dpt_shard *shard = cuda->shard;
    size_t each = (size_t)shard->devices, all = each * (size_t)dpt_world_size(shard->world);
    size_t own = each * (size_t)dpt_world_rank(shard->world);
    uint64_t *identities = DPT_NEW(&cuda->arena, uint64_t, all); /* 0 for a device that does not lead its GPU */
    for (int g = 0; g < cuda->gpu_count; g++)
        DPT_TRY(identify_for_nccl(cuda->gpus[g].ordinal, &identities[own + (size_t)g]));
    DPT_TRY(dpt_world_allgather(shard->world, identities, each * sizeof *identities));
    for (size_t i = 0; i < all; i++) {
        cuda->ranks += identities[i] != 0;
        cuda->first_rank += identities[i] && i < own;
        for (size_t k = 0; identities[i] && k < i - i % each; k++)
            cuda->uses_gloo |= identities[k] == identities[i];
    }
    if (cuda->uses_gloo) {
        cuda->ranks = cuda->gpu_count;
        cuda->first_rank = 0;
        cuda->uses_graphs = false;
    }
    cuda->has_rank_each = !cuda->uses_gloo && (size_t)cuda->ranks == all;
    return DPT_OK;
}

static dpt_status check_bf16(const dpt_gpu *gpu)
{
    struct cudaDeviceProp properties;
    DPT_TRY(DPT_CUDA(cudaGetDeviceProperties, &properties, gpu->ordinal));
    if (properties.major < 8)
        return dpt_error("bf16 needs compute capability 8.0, and GPU %d has %d.%d; compile with --dtype float16",
                         gpu->ordinal, properties.major, properties.minor);
    return DPT_OK;
}

static dpt_status describe(dpt_cuda *cuda)
{
    dpt_shard *shard = cuda->shard;
    struct cudaDeviceProp properties;
    DPT_TRY(DPT_CUDA(cudaGetDeviceProperties, &properties, cuda->gpus->ordinal));
    for (int g = 0; shard->precision == DPT_BF16 && g < cuda->gpu_count; g++)
        DPT_TRY(check_bf16(&cuda->gpus[g]));
    const char *arithmetic = shard->precision == DPT_BF16      ? ", in bf16"
                             : shard->precision == DPT_FLOAT16 ? ", in float16"
                             : shard->options.tf32             ? ", in TF32"
                                                               : "";
    const char *list = "";
    for (int g = 0; g < cuda->gpu_count; g++)
        list = dpt_arena_format(&cuda->arena, "%s%s%d", list, g ? "," : "", cuda->gpus[g].ordinal);
    snprintf(shard->description.text, sizeof shard->description.text, "GPU%s %s (%.40s)%s%s%s%s",
             dpt_plural(cuda->gpu_count), list, properties.name,
             cuda->gpu_count < shard->devices ? ", shared between devices" : "", arithmetic,
             cuda->ranks > 1 ? ", with NCCL" : "", cuda->uses_gloo ? ", with Gloo (shards share a GPU)" : "");
    return DPT_OK;
}

dpt_status dpt_cuda_place(dpt_cuda *cuda)
{
    ordinals offered = {0};
    DPT_TRY(list_gpus(&cuda->arena, cuda->shard->options.gpus, &offered));
    if (!offered.count)
        return dpt_error("CUDA finds no GPU; use --backend cpu");
    DPT_TRY(take_gpus(cuda, &offered));
    DPT_TRY(choose_route(cuda));
    return describe(cuda);
}
