/* How a net with no update ops is to be trained: from a Caffe solver, or Caffe2's defaults, and then the flags. */
#ifndef DPT_COMPILER_IR_SOLVER_H
#define DPT_COMPILER_IR_SOLVER_H

#include "compiler/ir/options.h"

typedef struct dpt_solver {
    const char *path; /* of the Caffe solver; NULL if there is none, and the arithmetic is Caffe2's */
    const char *rule; /* sgd, nesterov, adagrad, rmsprop, adadelta or adam */
    float lr, momentum;
    float momentum2; /* Adam's second decay, and RMSProp's only one */
    float epsilon;
    float weight_decay;
    bool l1;
    float clip_norm;    /* of the sum over the accumulated batches; negative: none */
    const char *policy; /* fixed, step, exp, inv, multistep, poly, sigmoid or cosine */
    float gamma, power;
    int64_t stepsize, warmup;
    DPT_VEC(int64_t) steps; /* of multistep */
    dpt_strings weights;    /* the files that the solver starts from, unless --weights is given */
} dpt_solver;

#endif
