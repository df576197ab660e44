/* Scores with a label for each position: what softmax.c and losses.c share. */
#ifndef DPT_RUNTIME_KERNELS_LABELS_H
#define DPT_RUNTIME_KERNELS_LABELS_H

#include "runtime/kernels/formulas.h"

typedef struct {
    int64_t classes, inner, outer_stride; /* scores are [outer, classes, inner] */
    int32_t op, ignored, top_k;
    float smoothing;
    bool ignores, soft, ties_high;
} label_settings;

/* Where the first class of a position lies. The next is `inner` further. */
DPT_PORTABLE int64_t scores_start(const label_settings *s, int64_t position)
{
    return position / s->inner * s->outer_stride + position % s->inner;
}

/* -1 if the position is to be left out. A label out of range is reported when the run ends. */
DPT_PORTABLE int64_t label_at(const dpt_args *a, const int32_t *labels, int64_t position)
{
    const label_settings *s = DPT_SETTINGS(label_settings);
    int32_t label = labels[position];
    if (s->ignores && label == s->ignored)
        return -1;
    if (label >= 0 && label < s->classes)
        return label;
    a->run->faulty_op = s->op + 1;
    a->run->faulty_label = label;
    a->run->faulty_classes = (int32_t)s->classes;
    return -1;
}

DPT_PORTABLE float above_zero(float p)
{
    return p < 1e-20F ? 1e-20F : p;
}

#ifndef DPT_FORMULAS_ONLY
#include "runtime/kernels/kernels.h"

/* The classes of SCORES lie along the axes from AXIS to before END. */
static inline label_settings classes_along(const dpt_node *node, const dpt_tensor *scores, int axis, int end)
{
    const Dpt__Attr *ignored = dpt_plan_attr(node->op, "ignore_label");
    const dpt_shape *shape = &scores->shape;
    return (label_settings){dpt_shape_span(shape, axis, end),
                            dpt_shape_span(shape, end, shape->rank),
                            dpt_shape_span(shape, axis, shape->rank),
                            node->index,
                            ignored && ignored->n_ints ? (int32_t)ignored->ints[0] : 0,
                            .ignores = ignored};
}

/* A row for each position, and a column for each class. */
static inline dpt_args by_class(const dpt_tensor *scores, label_settings s, double scale)
{
    dpt_args args = {dpt_count(scores) / s.classes, .columns = s.classes, .scale = scale};
    return DPT_WITH(args, s);
}
#endif

#endif
