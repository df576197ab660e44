/* What the files of this folder share: the way from the elements that a term holds to a value, and back. */
#ifndef DPT_COMPILER_TERMS_HELD_H
#define DPT_COMPILER_TERMS_HELD_H

#include "compiler/terms/term.h"

/* A result with more elements is left to the plan, even if it could be known. */
enum { DPT_MOST_FOLDED = 1 << 22 };

static inline bool dpt_folds(const dpt_shape *held)
{
    return dpt_shape_count(held) <= DPT_MOST_FOLDED;
}

static inline bool dpt_has_groups(const dpt_term *x)
{
    return x->varies && x->algebra->groups > 1;
}

/* The same elements under other shapes. */
dpt_term *dpt_relabel(const dpt_term *x, dpt_shape shape, dpt_shape held);
/* Just the elements that X holds. */
dpt_term *dpt_compact(const dpt_term *x);
/* X with axes of size 1 in front, up to RANK. */
dpt_term *dpt_with_rank(const dpt_term *x, int rank);
/* X, really repeated until it holds HELD, which lies between what it holds and its shape. */
dpt_term *dpt_filled(dpt_term *x, dpt_shape held);
/* X, repeated for each group if it is to meet a term that VARIES. */
dpt_term *dpt_for_groups(dpt_term *x, bool varies);
dpt_term *dpt_empty(const dpt_term *like, dpt_shape shape);
/* The numbers of X from START on, with a stride for each axis of SHAPE. */
double *dpt_walk_numbers(const dpt_term *x, dpt_shape shape, int64_t start, const int64_t *strides);

/* HELD with the groups of X, if it has any: as the outer factor of axis 0 if it JOINS them, and else as a new axis.
 * Joining is better where an op allows it, since an image then keeps its rank, and so its layout. */
dpt_shape dpt_with_groups(const dpt_term *x, dpt_shape held, bool joins);
/* What X holds, as a value of SHAPE. */
dpt_value *dpt_value_in(dpt_term *x, dpt_shape shape);
/* The same, in whatever shape it has already. */
dpt_value *dpt_value_as_is(dpt_term *x);
dpt_value *dpt_emit(dpt_algebra *algebra, dpt_op_kind kind, dpt_values inputs, dpt_attrs attrs);
/* VALUE as a term of SHAPE and HELD, and otherwise like LIKE. */
dpt_term *dpt_result(const dpt_term *like, dpt_value *value, dpt_shape shape, dpt_shape held);
/* The op KIND along AXIS of X, where it leaves SIZE elements. The attribute `axis` is added, if it takes one. */
dpt_term *dpt_along(dpt_op_kind kind, dpt_term *x, int axis, int64_t size, dpt_attrs attrs);
/* X with another domain, which its elements already fit. */
dpt_term *dpt_in_domain(const dpt_term *x, dpt_domain domain);
void dpt_expect_domain(const dpt_term *x, dpt_domain domain);

#endif
