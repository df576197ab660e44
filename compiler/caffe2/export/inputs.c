/* The step's inputs: from Caffe2's readers where it has one, and otherwise fed by the user. */
#include "compiler/caffe2/export/exporter.h"
#include "compiler/caffe2/importer.h"
#include "formats/data/records.h"
#include "formats/data/source.h"

/* The inputs that one source gives, by field. */
typedef struct {
    const Dpt__Source *source;
    dpt_value *fields[DPT_MAX_FIELDS];
    size_t count;
    const dpt_value *first;
    dpt_stock_op *create; /* its CreateDB, in the init net */
    dpt_value *handle;    /* what that gives, as the step sees it */
} reader;

static reader reader_of(const dpt_graph *step, const dpt_value *first)
{
    reader r = {first->input->source, .first = first};
    DPT_FOR (value, step->inputs) {
        if (value->input->source == r.source) {
            r.fields[value->input->field] = value;
            r.count = value->input->field < r.count ? r.count : value->input->field + 1;
        }
    }
    return r;
}

static void open_database(dpt_exporter *e, reader *r, const char *kind)
{
    dpt_state *state =
        dpt_model_state(e->model, dpt_arena_format(e->arena, "%s_reader", r->first->name), DPT_HANDLE, DPT_SCALAR);
    dpt_state_set_initial(state, dpt_graph_value(e->model->init, state->name));
    e->net = DPT_NET_INIT;
    r->create = dpt_stock_add(e, "CreateDB", DPT_NO_INPUTS, DPT_IN(state->initial),
                              DPT_ATTRS(DPT_TEXT("db", r->source->path), DPT_TEXT("db_type", kind)));
    e->net = DPT_NET_BATCH;
    r->handle = dpt_graph_state(e->model->step, state);
}

/* Caffe2 can only deal single records to shards, and starts afresh where the database ends. So each shard reads the
 * whole batch, and each device cuts out its rows. */
static dpt_status read_tensors(dpt_exporter *e, reader *r)
{
    dpt_value *wholes[DPT_MAX_FIELDS] = {0};
    dpt_fields stored = {r->count};
    if (dpt_file_exists(r->source->path)) /* Caffe2 wants an output for each tensor of a record */
        DPT_TRY(dpt_source_probe(r->source, &stored));
    dpt_stock_op *read = dpt_stock_add(e, "TensorProtosDBInput", DPT_IN(r->handle), (dpt_values){wholes, stored.count},
                                       DPT_ATTRS(DPT_INT("batch_size", e->model->rows * dpt_model_replicas(e->model))));
    r->create->is_shared = read->is_shared = true;
    for (size_t i = 0; i < r->count && i < stored.count; i++)
        if (r->fields[i])
            dpt_stock_take_rows(e, read->outputs.items[i], r->fields[i]);
    return DPT_OK;
}

/* The user's own op says more than the source does, such as whether records are Datums. */
static const Caffe2__OperatorDef *find_image_input(const dpt_net_file *file, const dpt_value *value)
{
    size_t count = file->plandef ? file->plandef->n_network : file->netdef != NULL, field = value->input->field;
    for (size_t n = 0; n < count; n++) {
        const Caffe2__NetDef *net = file->plandef ? file->plandef->network[n] : file->netdef;
        for (size_t i = 0; i < net->n_op; i++)
            if (net->op[i]->type && dpt_equal(net->op[i]->type, "ImageInput") && field < net->op[i]->n_output &&
                dpt_equal(net->op[i]->output[field], value->input->name))
                return net->op[i];
    }
    return NULL;
}

/* Decoding is too slow to repeat on every shard, so here the devices take the records in turn. */
static dpt_status read_images(dpt_exporter *e, reader *r, const Caffe2__OperatorDef *def)
{
    dpt_attrs attrs = {0};
    int64_t devices = e->model->options.devices, replicas = dpt_model_replicas(e->model);
    DPT_TRY(dpt_caffe2_arguments(e->arena, def, &dpt_signatures[DPT_OP_UNKNOWN], &attrs));
    r->create->device_attrs = DPT_NEW(e->arena, dpt_attrs, (size_t)devices);
    dpt_attr_set(e->arena, &r->create->attrs, DPT_INT("num_shards", replicas));
    for (int64_t device = 0; device < devices; device++)
        dpt_attr_set(e->arena, &r->create->device_attrs[device],
                     DPT_INT("shard_id", e->job->shard_id * devices + device));
    dpt_attr_set(e->arena, &attrs, DPT_INT("batch_size", e->model->rows));
    dpt_attr_remove(&attrs, "use_gpu_transform");
    bool transposes = !r->source->transform->channels_last && r->fields[0];
    dpt_stock_op *read =
        dpt_stock_add(e, def->type, DPT_IN(r->handle), DPT_IN(transposes ? NULL : r->fields[0], r->fields[1]), attrs);
    if (transposes)
        dpt_stock_add(e, "NHWC2NCHW", DPT_IN(read->outputs.items[0]), DPT_IN(r->fields[0]), DPT_NO_ATTRS);
    if (replicas > 1)
        dpt_stock_differs(e, "the devices take ImageInput's records in turn, so after the first epoch the batches are "
                             "the single-device net's only if the devices divide the number of records");
    return DPT_OK;
}

static dpt_status read_source(dpt_exporter *e, reader *r, bool *out_is_read)
{
    const Caffe2__OperatorDef *images = find_image_input(&e->model->file, r->first);
    *out_is_read = images || r->source->kind == DPT__SOURCE__KIND__TENSORS;
    e->stem = r->first->name;
    if (*out_is_read) {
        const char *kind = *r->source->db_type ? r->source->db_type : dpt_records_kind(r->source->path);
        if (!kind)
            return dpt_error("Caffe2 must be told what kind of database '%s' is; give --db-type", r->source->path);
        open_database(e, r, kind);
        return images ? read_images(e, r, images) : read_tensors(e, r);
    }
    if (e->model->options.train_data)
        return dpt_error("stock Caffe2 cannot read the images of '%s' as dpt does; leave --train-data out and feed the "
                         "plan, or give the net an ImageInput op",
                         r->source->path);
    dpt_model_tell(e->model, &e->model->warnings,
                   "stock Caffe2 has no reader like Caffe's, so the plan does not read '%s'; feed it the samples, "
                   "already transformed",
                   r->source->path);
    return DPT_OK;
}

dpt_status dpt_stock_read_inputs(dpt_exporter *e)
{
    const dpt_graph *step = e->model->step;
    bool *is_seen = DPT_VALUE_TABLE(step, bool), *is_read = DPT_VALUE_TABLE(step, bool);
    DPT_FOR (value, step->inputs) {
        if (value->input->source && !is_seen[value->id]) {
            reader r = reader_of(step, value);
            DPT_TRY(read_source(e, &r, &is_read[value->id]));
            for (size_t i = 0; i < r.count; i++) {
                if (r.fields[i]) {
                    is_seen[r.fields[i]->id] = true;
                    is_read[r.fields[i]->id] = is_read[value->id];
                }
            }
        }
        if (!is_read[value->id])
            dpt_model_tell(e->model, &e->model->notes, "feed each device N its rows of '%s' as gpu_N/%s", value->name,
                           dpt_stock_local_name(value->name));
    }
    return DPT_OK;
}
