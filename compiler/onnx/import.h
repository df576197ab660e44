/* ONNX models. inputs.c sizes the inputs, weights.c says what trains, and graph.c walks the nodes, each of which a file
 * in ops/ spells in terms. */
#ifndef DPT_COMPILER_ONNX_IMPORT_H
#define DPT_COMPILER_ONNX_IMPORT_H

#include "compiler/onnx/node.h"

DPT_MUST_USE dpt_status dpt_import_onnx(dpt_model *model, const dpt_net_file *file);

/* ---- For this folder. They fail as terms do. */

/* Chooses the batch, and gives each input's term in TERMS, by name. */
void dpt_onnx_add_inputs(dpt_algebra *algebra, const Onnx__GraphProto *graph, dpt_map *terms);
/* Refuses the model if it has ops that dpt lacks, and names them all. */
void dpt_onnx_check_ops(dpt_algebra *algebra, const Onnx__ModelProto *model);
/* Adds the terms of the main graph's nodes to TERMS, which has those of its inputs and weights. */
void dpt_onnx_add_nodes(dpt_algebra *algebra, const Onnx__ModelProto *model, dpt_map *terms);
/* Fails if TERMS has none. */
dpt_term *dpt_onnx_term_named(dpt_algebra *algebra, const dpt_map *terms, const char *name);

#endif
