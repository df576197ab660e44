/* dpt-run --check passes sound plans, and fails those that this program spoils. It scales an attribute of an op type,
 * on one device or on all (-1), which leaves every placement and collective as the verifier wants them. */
// RUN: dpt-compile %root/test/library/Inputs/net.prototxt --devices 2 --shards 2 --weight-decay 0.01 -o %t.plan
// RUN: dpt-run %t.plan --synthetic --check | FileCheck %s --check-prefix=PASS
// PASS: check passed: the largest difference from the single-device net is {{[0-9.e-]+}}, in 12 tensors over 10 steps

// One device averages its gradients over the wrong count.
// RUN: %build/test/runtime/wrong_plan %t.plan %t.bad SoftmaxWithLossGradient replicas 1 0.5
// RUN: %refused dpt-run %t.bad --synthetic --check | FileCheck %s --check-prefix=FAIL
// FAIL: check failed: the largest difference
// FAIL: .bad: error: 8 tensors differ by more than rounding; the worst is '{{conv|score}}_

// The weight decay is twice what it should be, which is a hundredth of an update. The run is otherwise as usual.
// RUN: %build/test/runtime/wrong_plan %t.plan %t.bad Update decay -1 2
// RUN: %refused dpt-run %t.bad --synthetic --check --iters 4 | FileCheck %s --check-prefix=SLIGHT
// SLIGHT: trained to update 4
// SLIGHT: more than rounding; the worst is '{{.*}}', which is off in 4 of the steps

// Only what is logged is wrong.
// RUN: %build/test/runtime/wrong_plan %t.plan %t.bad SoftmaxWithLoss replicas -1 2
// RUN: %refused dpt-run %t.bad --synthetic --check | FileCheck %s --check-prefix=LOSS
// LOSS: 1 tensor differs by more than rounding; the worst is 'loss'

// An inference plan is judged by its outputs.
// RUN: dpt-compile %root/test/library/Inputs/net.prototxt --devices 2 --shards 2 --forward-only -o %t.plan
// RUN: dpt-run %t.plan --synthetic --check | grep "check passed"
// RUN: %build/test/runtime/wrong_plan %t.plan %t.bad Conv relu 1 0
// RUN: %refused dpt-run %t.bad --synthetic --check | grep "the worst is 'prob'"

// A bias before BatchNorm has a gradient of pure rounding, which Adam makes as large as any other.
// RUN: sed 's/type: "ReLU"/type: "BatchNorm"/' %root/test/library/Inputs/net.prototxt >%t.net
// RUN: dpt-compile %t.net --devices 4 --sync-bn --optimizer adam --accumulate 2 -o %t.plan
// RUN: dpt-run %t.plan --synthetic --check | grep "check passed"
// With one channel, a single shake often finds no rounding at all.
// RUN: sed 's/num_output: 4 kernel_size: 3/num_output: 1 kernel_size: 6/; s/size: 2 stride: 2/size: 1/' %t.net >%t.one
// RUN: dpt-compile %t.one --devices 2 --sync-bn -o %t.plan
// RUN: dpt-run %t.plan --synthetic --check --iters 200 | grep "check passed"
// RUN: dpt-compile %t.net --devices 4 -o %t.plan
// RUN: %refused dpt-run %t.plan --synthetic --check | FileCheck %s --check-prefix=NORM
// NORM: per-device BatchNorm rules out --check: {{.*}} --sync-bn
// RUN: %misused dpt-run %t.plan --check --test-only
#include "formats/plan/plan.h"
#include "test/support/check.h"

#include <stdlib.h>

int main(int argc, char **argv)
{
    CHECK(argc == 7);
    dpt_plan plan;
    CHECK_OK(dpt_plan_open(argv[1], &plan));
    long device = strtol(argv[5], NULL, 10), changed = 0;
    float factor = strtof(argv[6], NULL);
    for (size_t at = 0; at < plan.message->step->n_ops; at++) {
        const Dpt__Op *op = plan.message->step->ops[at];
        const Dpt__Attr *attr = dpt_plan_attr(op, argv[4]);
        if (!attr || !dpt_equal(op->type, argv[3]) || (device >= 0 && op->device != device))
            continue;
        if (attr->n_ints)
            attr->ints[0] = (int64_t)((float)attr->ints[0] * factor);
        else
            attr->floats[0] *= factor;
        changed++;
    }
    CHECK(changed);
    CHECK_OK(dpt_plan_write(argv[2], plan.message, plan.tensors, plan.tensor_count));
    dpt_plan_close(&plan);
    return 0;
}
