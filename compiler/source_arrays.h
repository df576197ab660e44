/* A folder of arrays as the source of a graph's inputs. Only the arrays' headers are read. */
#ifndef DPT_COMPILER_SOURCE_ARRAYS_H
#define DPT_COMPILER_SOURCE_ARRAYS_H

#include "compiler/sources.h"
#include "formats/data/arrays.h"
#include "formats/data/source.h"

/* Describes the array of the input NAME, whose rows must serve as SAMPLE if that is known. Nothing stays mapped. */
DPT_MUST_USE dpt_status dpt_arrays_peek(dpt_model *model, const char *folder, const char *name, const dpt_shape *sample,
                                        dpt_array_file *out_file);
/* What a reader gives when its path is such a folder. */
DPT_MUST_USE dpt_status dpt_arrays_fields(dpt_model *model, const dpt_reader *reader, dpt_fields *fields);
/* Makes FOLDER the source of every input, and checks its arrays if it exists. */
DPT_MUST_USE dpt_status dpt_arrays_attach(dpt_model *model, dpt_graph *graph, const char *folder);

#endif
