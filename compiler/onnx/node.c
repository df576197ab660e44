#include "compiler/onnx/node.h"

const dpt_onnx_op *const dpt_onnx_families[] = {
    dpt_onnx_attention_ops,   dpt_onnx_elementwise_ops, dpt_onnx_index_ops,     dpt_onnx_loss_ops,
    dpt_onnx_norm_ops,        dpt_onnx_product_ops,     dpt_onnx_recurrent_ops, dpt_onnx_reduction_ops,
    dpt_onnx_resample_ops,    dpt_onnx_shape_ops,       dpt_onnx_source_ops,    dpt_onnx_border_ops,
    dpt_onnx_convolution_ops, dpt_onnx_grid_ops,        dpt_onnx_pool_ops,      NULL};

const dpt_onnx_op *dpt_onnx_op_find(const char *type)
{
    for (const dpt_onnx_op *const *family = dpt_onnx_families; *family; family++)
        for (const dpt_onnx_op *op = *family; op->type; op++)
            if (dpt_equal(op->type, type))
                return op;
    return NULL;
}

dpt_term *dpt_onnx_optional(dpt_onnx_node *node, const char *name)
{
    const char *words = node->op->inputs ? node->op->inputs : "";
    for (size_t index = 0; *words && index < node->inputs.count; index++) {
        size_t length = strcspn(words, " ");
        if (length == strlen(name) && dpt_starts_with(words, name))
            return node->inputs.items[index];
        words += length + (words[length] == ' ');
    }
    return NULL;
}

dpt_term *dpt_onnx_input(dpt_onnx_node *node, const char *name)
{
    dpt_term *input = dpt_onnx_optional(node, name);
    if (!input)
        dpt_fail(node->algebra, "its input '%s' is missing; export the model again", name);
    return input;
}

dpt_term *dpt_onnx_ranked(dpt_onnx_node *node, const char *name, int least, int most)
{
    dpt_term *input = dpt_onnx_input(node, name);
    if (input->shape.rank < least || input->shape.rank > most)
        dpt_fail(node->algebra, "expected %s %d axes in its input '%s', found %s; check --input",
                 least == most               ? "just"
                 : input->shape.rank < least ? "at least"
                                             : "at most",
                 input->shape.rank < least ? least : most, name, dpt_shape_text(&input->shape).text);
    return input;
}

void dpt_onnx_give(dpt_onnx_node *node, size_t index, dpt_term *term)
{
    if (index < node->output_count)
        node->outputs[index] = term;
}

const Onnx__AttributeProto *dpt_onnx_attr(dpt_onnx_node *node, const char *name)
{
    DPT_FOR (attr, node->attrs) {
        if (dpt_equal(attr->name, name)) {
            node->is_asked[attr_at] = true;
            return attr;
        }
    }
    return NULL;
}

/* The numbers of AttributeProto's `type`. */
enum { ONE_FLOAT = 1, ONE_INT = 2, ONE_TEXT = 3, SOME_INTS = 7 };

static const Onnx__AttributeProto *typed_attr(dpt_onnx_node *node, const char *name, int type, const char *what)
{
    const Onnx__AttributeProto *attr = dpt_onnx_attr(node, name);
    if (attr && attr->type && attr->type != type)
        dpt_fail(node->algebra, "expected %s in the attribute '%s'; export the model again", what, name);
    return attr;
}

int64_t dpt_onnx_int(dpt_onnx_node *node, const char *name, int64_t otherwise)
{
    const Onnx__AttributeProto *attr = typed_attr(node, name, ONE_INT, "an integer");
    return attr ? attr->i : otherwise;
}

float dpt_onnx_float(dpt_onnx_node *node, const char *name, float otherwise)
{
    const Onnx__AttributeProto *attr = typed_attr(node, name, ONE_FLOAT, "a float");
    return attr ? attr->f : otherwise;
}

const char *dpt_onnx_text(dpt_onnx_node *node, const char *name, const char *otherwise)
{
    const Onnx__AttributeProto *attr = typed_attr(node, name, ONE_TEXT, "a text");
    return attr ? dpt_arena_format(node->arena, "%.*s", (int)attr->s.len, attr->s.len ? (const char *)attr->s.data : "")
                : otherwise;
}

const char *dpt_onnx_choice(dpt_onnx_node *node, const char *name, const char *choices)
{
    const char *text =
        dpt_onnx_text(node, name, dpt_arena_format(node->arena, "%.*s", (int)strcspn(choices, " "), choices));
    if (!*text || strchr(text, ' ') || !dpt_has_word(choices, text))
        dpt_fail(node->algebra, "the %s '%s' is not implemented; these are: %s", name, text, choices);
    return text;
}

dpt_ints dpt_onnx_ints(dpt_onnx_node *node, const char *name)
{
    static const int64_t none[1];
    dpt_term *input = dpt_onnx_optional(node, name);
    if (input)
        return dpt_known_integers(input, name);
    const Onnx__AttributeProto *attr = typed_attr(node, name, SOME_INTS, "a list of integers");
    return attr ? (dpt_ints){attr->n_ints ? attr->ints : none, attr->n_ints} : (dpt_ints){0};
}

double dpt_onnx_number(dpt_onnx_node *node, const char *name, double otherwise)
{
    dpt_term *input = dpt_onnx_optional(node, name);
    if (input)
        return dpt_known_number(input, name);
    const Onnx__AttributeProto *attr = dpt_onnx_attr(node, name);
    return !attr ? otherwise : attr->has_i ? (double)attr->i : attr->f;
}

int dpt_onnx_axis(dpt_onnx_node *node, const dpt_term *x, int64_t otherwise)
{
    return dpt_axis(node->algebra, dpt_onnx_int(node, "axis", otherwise), x->shape.rank);
}

dpt_axes dpt_onnx_axes(dpt_onnx_node *node, dpt_ints list, int rank)
{
    dpt_axes axes = 0;
    for (size_t i = 0; i < list.count; i++)
        axes |= 1U << dpt_axis(node->algebra, list.items[i], rank);
    return axes;
}

dpt_domain dpt_onnx_domain(dpt_algebra *algebra, int64_t type)
{
    int known = type < 0 || type > INT16_MAX ? 0 : (int)type;
    if (!dpt_onnx_type_size(known))
        dpt_fail(algebra,
                 "dpt does not compute with the type %s; export the model in float32, float16 or bfloat16, unquantised",
                 dpt_onnx_type_name(known));
    return dpt_onnx_is_real(known) ? DPT_REAL : known == DPT_ONNX_BOOL ? DPT_TRUTH : DPT_INTEGER;
}

dpt_term *dpt_onnx_constant(dpt_algebra *algebra, const Onnx__TensorProto *tensor)
{
    dpt_domain domain = dpt_onnx_domain(algebra, tensor->data_type);
    dpt_shape shape = dpt_checked_shape(algebra, tensor->dims, tensor->n_dims);
    int64_t count = dpt_shape_count(&shape);
    double *numbers = DPT_NEW(&algebra->model->arena, double, (size_t)count + 1); /* the file's size bounds it */
    for (int64_t i = 0; i < count; i++)
        numbers[i] = dpt_onnx_element(tensor, i);
    return dpt_constant(algebra, domain, shape, numbers);
}
