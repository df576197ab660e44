/* Gives a graph the inputs that a reader op or a data layer reads. */
#ifndef DPT_COMPILER_SOURCES_H
#define DPT_COMPILER_SOURCES_H

#include "compiler/model.h"

typedef struct dpt_reader {
    Dpt__Source *source; /* with the path that the net names; it must live in the model's arena */
    int64_t batch;
    dpt_names names; /* of the inputs: one for each of the first fields of a record */
    bool is_test;
    /* The shape of a sample of the first input, if the source is absent and no --input gives it; or NULL. */
    const dpt_shape *sample;
} dpt_reader;

/* Applies --train-data or --test-data, and takes the shapes from the first record, or from --input if the source is
 * absent. The inputs of an image source are a float image and an int32 label, [batch]. Sets the graph's batch. */
DPT_MUST_USE dpt_status dpt_reader_attach(dpt_model *model, dpt_graph *graph, const dpt_reader *reader,
                                          dpt_value **out_values);

#endif
