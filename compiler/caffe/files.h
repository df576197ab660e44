/* Caffe's files: where they are, their older forms, and what a solver asks for. */
#ifndef DPT_COMPILER_CAFFE_FILES_H
#define DPT_COMPILER_CAFFE_FILES_H

#include "compiler/ir/model.h"

/* What to put before PATH, which the file NAMED_IN names, to reach it: "" if it is there from the working directory,
 * or else the nearest of that file's folder and its ancestors that has it. NULL if none does. */
const char *dpt_caffe_find(dpt_arena *arena, const char *named_in, const char *path);

/* Gives NET's `layers` as `layer`s, in the same order. They share their parts with NET, which is not changed. */
typedef DPT_VEC(Caffe__LayerParameter *) dpt_caffe_layers;
DPT_MUST_USE dpt_status dpt_caffe_upgrade(dpt_arena *arena, const Caffe__NetParameter *net,
                                          dpt_caffe_layers *out_layers);
/* Its part for the V0 layer at INDEX. LAYER already has the bottoms and the tops. */
DPT_MUST_USE dpt_status dpt_caffe_upgrade_v0(dpt_arena *arena, const Caffe__NetParameter *net, size_t index,
                                             Caffe__LayerParameter *layer);

/* Its name, or if it has none, that of its first top. */
const char *dpt_caffe_layer_name(const Caffe__LayerParameter *layer);

/* Fills the model's solver, schedule and `accumulate` from a solver. */
DPT_MUST_USE dpt_status dpt_caffe_solver_apply(dpt_model *model, const dpt_net_file *file);

#endif
