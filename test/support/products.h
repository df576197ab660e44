/* Expected results of products, and the test of one convolution. Tensors last until rig_end. */
#ifndef DPT_TEST_SUPPORT_PRODUCTS_H
#define DPT_TEST_SUPPORT_PRODUCTS_H

#include "test/support/naive.h"
#include "test/support/rig.h"

/* With a wider tolerance: long sums in floats, and Winograd's transforms, round more than one formula does. */
tensor *product_of(dpt_shape shape, const void *floats);
float *room_for(dpt_shape shape);
tensor *rectified(const tensor *x);
tensor *channel_sums(const tensor *x);
dpt_shape shape_of(const int64_t dims[4]);

/* Works out Y's sizes, and turns a zero into 1 in the groups, strides and dilations. */
naive_conv completed(naive_conv c);
/* The op and its gradient, against plain loops. */
void test_conv(naive_conv c, bool transposed);

#endif
