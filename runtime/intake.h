/* The way of a program's batches to a device with memory of its own. Readers write into pinned memory, images as bytes,
 * and a batch travels while the device works on the one before. Use an intake on its device's thread. */
#ifndef DPT_RUNTIME_INTAKE_H
#define DPT_RUNTIME_INTAKE_H

#include "runtime/data/loader.h"
#include "runtime/storage.h"

typedef struct dpt_intake dpt_intake;

/* Before LOADER has any stream. ROUTINE need not be placed yet. Destroy it whether or not this succeeds. */
DPT_MUST_USE dpt_status dpt_intake_create(dpt_storage *storage, const dpt_routine *routine, dpt_loader *loader,
                                          dpt_intake **out_intake);
/* Destroy its stream first. Accepts NULL. */
void dpt_intake_destroy(dpt_intake *intake);

/* As dpt_stream_create, for the intake's only stream. A batch that was sent from an earlier one is dropped. */
dpt_stream *dpt_intake_open(dpt_intake *intake, dpt_stream_range range);
/* Waits for the stream's next batch, and starts it on its way. An error is kept for the run that needs that batch. */
void dpt_intake_send(dpt_intake *intake);
/* Puts the batch that was sent, or else the next, in the routine's inputs. */
DPT_MUST_USE dpt_status dpt_intake_collect(dpt_intake *intake);

#endif
