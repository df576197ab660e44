/* How a net with no update ops is to be trained: from a Caffe solver, or Caffe2's defaults, and then the flags. */
#ifndef DPT_COMPILER_IR_SOLVER_H
#define DPT_COMPILER_IR_SOLVER_H

#include "compiler/ir/options.h"

typedef struct dpt_solver {
    const char *path; /* of the file that gives these; NULL if only the flags do */
    const char *rule; /* sgd, nesterov, adagrad, rmsprop, adadelta, adam or adamw */
    float lr, momentum;
    float momentum2; /* Adam's second decay, and RMSProp's only one */
    float epsilon;
    float weight_decay;
    bool l1;
    /* Where solvers differ. */
    bool corrects_from_one;    /* Adam's first correction is for t = 1, and not 2 */
    bool adds_epsilon_to_root; /* in RMSProp, and not under it */
    bool has_one_momentum;     /* which is also the first decay of Adam and of AdaDelta */
    float clip_norm;           /* negative: none */
    const char *policy;        /* fixed, step, exp, inv, multistep, poly, sigmoid, cosine or linear */
    float gamma, power;
    int64_t stepsize, warmup;
    DPT_VEC(int64_t) steps; /* of multistep */
    dpt_strings weights;    /* the files that the solver starts from, unless --weights is given */
} dpt_solver;

#endif
