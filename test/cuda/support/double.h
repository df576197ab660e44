/* A stand-in for the calls that dpt makes of CUDA, cuBLAS, cuDNN and NCCL, declared by NVIDIA's own headers.
 *
 * It aborts on a call that breaks their rules. Device addresses are unmapped, so that only work on the right GPU can
 * use them. Work runs as late as it can: when the host waits for it, or for something that waits for it.
 *
 *   DPT_DOUBLE_GPUS=N         how many GPUs there are (default 8)
 *   DPT_DOUBLE_MEMORY_MB=N    of each (default 16384)
 *   DPT_DOUBLE_MAJOR=N        their compute capability's major number (default 9)
 *   DPT_DOUBLE_DRIVER=N       the driver's CUDA version, as 12040
 *   DPT_DOUBLE_CUDNN_VERSION=N  as 91500
 *   DPT_DOUBLE_CUDNN=A:B      load these, the toolkit's stub driver and the real cuDNN, and let that choose engines
 *   DPT_DOUBLE_NCCL=N         NCCL's version, as 21005
 *   DPT_DOUBLE_NCCL_FAILS=N   the N-th collective gives an asynchronous error
 *   DPT_DOUBLE_NCCL_HANGS=N   the N-th collective never ends
 *   DPT_DOUBLE_NCCL_BLOCKS=N  the next launch or copy after the N-th collective never returns
 *   DPT_DOUBLE_TRACE=1        name on stderr the library calls that do work
 *   DPT_DOUBLE_COUNT=1        compute nothing, hold no device memory, and count launches and bytes: see counts.c
 */
#ifndef DPT_TEST_CUDA_DOUBLE_H
#define DPT_TEST_CUDA_DOUBLE_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : double_refuse(__func__, #condition))
_Noreturn void double_refuse(const char *call, const char *rule);
long double_setting(const char *name, long fallback);
#define TRACE(...) (double_setting("DPT_DOUBLE_TRACE", 0) ? (void)fprintf(stderr, "double: " __VA_ARGS__) : (void)0)

/* Holds the double's one lock until the end of the scope. It may be taken again within. */
#define LOCKED __attribute__((cleanup(double_unlock), unused)) int locked_ = double_lock()
int double_lock(void);
void double_unlock(const int *unused);

extern _Thread_local int double_gpu; /* the current one */

/* The bytes behind a range of GPU's memory, which must lie within one allocation. */
void *double_memory(int gpu, const void *address, size_t size_bytes);

/* Gives false if it cannot finish yet, and will then be called again. */
typedef bool double_work(void *state);
/* Copies STATE. STREAM must be on the current GPU. */
void double_submit(cudaStream_t stream, double_work *work, const void *state, size_t size_bytes);
/* Precedes each submission: it aborts or blocks where NCCL could make a real one hang. */
void double_nccl_admit_launch(void);
/* Runs the first thing in STREAM; false if there is none, or it cannot finish. */
bool double_advance(cudaStream_t stream);
int double_stream_gpu(cudaStream_t stream);
bool double_is_capturing(void);
/* Whether this thread holds an event that records time. Its clock moves only by double_spend. */
bool double_is_timing(void);
void double_spend(float ms);
/* Runs all the work of GPU, which must be able to finish. */
void double_drain(int gpu);

/* counts.c */
bool double_only_counts(void);
/* Each call that does work on a GPU reports here, once. MOVED_BYTES has each operand's size, twice if it is both read
 * and written; RESULT is the device address of the main one written. Gives true if the double only counts, and the
 * caller may then return. */
bool double_count(cudaStream_t stream, const char *name, size_t moved_bytes, const void *result);
/* A formula's traffic goes to the first kernel that it launches. */
void double_expect_kernel(size_t moved_bytes, const void *result, size_t unread_result_bytes);
bool double_count_kernel(cudaStream_t stream, const void *function);
/* The only work that runs while the double counts. */
bool double_print_count(void *state);

#endif
