/* The ops that a GPU prepares in its own way, and what those share. Their kernels have 32-bit indices. */
#ifndef DPT_RUNTIME_CUDA_KERNELS_H
#define DPT_RUNTIME_CUDA_KERNELS_H

#include "runtime/cuda/gpu.h"
#include "runtime/kernels/kernels.h"

enum { DPT_PACK_BYTES = 16 };

/* Prepares the op as every back end does. Call it before asking for any operand. */
void dpt_cuda_prepare_shared(dpt_node *node);
/* Does that, and gives true, if the INPUT has 2^31 elements or more. */
bool dpt_cuda_leaves_large(dpt_node *node, const char *input);
/* The type of all the TENSORS that are not NULL, if they have one and each RUN of their elements is whole packs.
 * Otherwise DPT_HANDLE. */
dpt_type dpt_cuda_packed_type(int64_t run, dpt_tensor *const *tensors, size_t count);
/* The numbers in a pack of that type. */
int64_t dpt_cuda_pack_width(dpt_type packed);

/* norm.c */
void dpt_cuda_batch_norm(dpt_node *node);
void dpt_cuda_batch_norm_again(dpt_node *node);
void dpt_cuda_batch_norm_gradient(dpt_node *node);
void dpt_cuda_channel_moments(dpt_node *node);

/* pooling.c. The variant says whether it is a maximum. */
void dpt_cuda_pool(dpt_node *node);
void dpt_cuda_pool_gradient(dpt_node *node);

/* batching.c. An update, which joins the launch of those just before it. */
void dpt_cuda_batch(dpt_node *node);

#endif
