/* Walks an LMDB's B+tree once, to learn where each record lies in the file. liblmdb is not used for this: it trusts
 * every page, so it dies of a signal on a file that is damaged or cut short, and it does not give offsets. The layout
 * is that of format version 1 (LMDB 0.9) on a 64-bit little-endian machine. */
#include "formats/data/records_index.h"

#include <inttypes.h>
#include <string.h>

#define REMEDY "; copy or build it again"
#define MAGIC 0xbeefc0deU

enum { BRANCH_PAGE = 1, LEAF_PAGE = 2 };
enum { VALUE_OVERFLOWS = 1, VALUE_IS_DATABASE = 2, KEYS_REPEAT = 4 };
enum { MAX_DEPTH = 32 };

/* The offsets of the page's nodes follow it, up to `lower`. */
typedef struct page_head {
    uint64_t number;
    uint16_t unused, flags, lower, upper;
} page_head;

/* The key follows it, and in a leaf then the value, or the number of the page where that starts. */
typedef struct node_head {
    uint32_t size; /* of the value; in a branch, with `flags` above it, the child's page */
    uint16_t flags, key_bytes;
} node_head;

typedef struct tree_head {
    uint32_t page_bytes; /* set in the first tree only */
    uint16_t flags, depth;
    uint64_t page_counts[3], entries, root;
} tree_head;

/* Pages 0 and 1. That of the later transaction holds. */
typedef struct meta_page {
    page_head head;
    uint32_t magic, version;
    uint64_t address, map_bytes;
    tree_head free_pages, main;
    uint64_t last_page, transaction;
} meta_page;

typedef struct walk {
    dpt_records *records;
    dpt_bytes file;
    uint64_t page_bytes, pages; /* the file may lack the last pages, if they are free: LMDB never wrote them */
    size_t limit;
} walk;

static bool read_meta(dpt_bytes file, size_t offset, meta_page *out_meta)
{
    if (file.size < offset + sizeof *out_meta)
        return false;
    memcpy(out_meta, file.data + offset, sizeof *out_meta);
    return out_meta->magic == MAGIC;
}

bool dpt_lmdb_matches(dpt_bytes file)
{
    meta_page meta;
    return read_meta(file, 0, &meta);
}

static dpt_status damaged(uint64_t page)
{
    return dpt_error("the LMDB is damaged, in page %" PRIu64 REMEDY, page);
}

static dpt_status cut_short(const walk *w)
{
    return dpt_error("the LMDB is cut short: expected %" PRIu64 " bytes, found %zu" REMEDY, w->pages * w->page_bytes,
                     w->file.size);
}

static dpt_status add_record(const walk *w, uint64_t number, node_head node, size_t key_at)
{
    const uint8_t *page = w->file.data + number * w->page_bytes, *value = page + key_at + node.key_bytes;
    uint64_t overflow;
    if (node.flags == VALUE_IS_DATABASE)
        return dpt_error("expected records, found named databases inside the LMDB; Caffe and Caffe2 use none");
    if (node.flags > VALUE_OVERFLOWS ||
        key_at + node.key_bytes + (node.flags ? sizeof overflow : node.size) > w->page_bytes)
        return damaged(number);
    if (node.flags) {
        memcpy(&overflow, value, sizeof overflow);
        if (overflow >= w->pages)
            return damaged(number);
        uint64_t last = overflow + (sizeof(page_head) + node.size - 1) / w->page_bytes;
        if (last < overflow || last >= w->file.size / w->page_bytes)
            return last < w->pages && last >= overflow ? cut_short(w) : damaged(number);
        value = w->file.data + overflow * w->page_bytes + sizeof(page_head);
    }
    return dpt_records_add_mapped(w->records, w->file, (dpt_bytes){page + key_at, node.key_bytes},
                                  (dpt_bytes){value, node.size});
}

/* Every page yields a record, so the limit on records also ends a walk in which pages repeat. */
static dpt_status walk_page(const walk *w, uint64_t number, int depth)
{
    if (number >= w->pages)
        return damaged(number);
    if (number >= w->file.size / w->page_bytes)
        return cut_short(w);
    const uint8_t *page = w->file.data + number * w->page_bytes;
    page_head head;
    memcpy(&head, page, sizeof head);
    if (head.number != number || !(head.flags & (depth > 1 ? BRANCH_PAGE : LEAF_PAGE)) || head.lower <= sizeof head ||
        head.lower > w->page_bytes)
        return damaged(number);
    for (size_t slot = sizeof head; slot < head.lower && w->records->count < w->limit; slot += sizeof(uint16_t)) {
        uint16_t at;
        node_head node;
        memcpy(&at, page + slot, sizeof at);
        if (at < head.lower || at + sizeof node > w->page_bytes)
            return damaged(number);
        memcpy(&node, page + at, sizeof node);
        DPT_TRY(depth > 1 ? walk_page(w, (uint64_t)node.flags << 32 | node.size, depth - 1)
                          : add_record(w, number, node, at + sizeof node));
    }
    return DPT_OK;
}

dpt_status dpt_lmdb_index(dpt_records *records, dpt_bytes file, size_t limit)
{
    meta_page meta, second;
    if (!read_meta(file, 0, &meta))
        return damaged(0);
    uint64_t page_bytes = meta.free_pages.page_bytes;
    if (meta.version != 1)
        return dpt_error("expected version 1 of LMDB's format, found %" PRIu32, meta.version);
    if (page_bytes < 512 || page_bytes % 512)
        return damaged(0);
    if (read_meta(file, page_bytes, &second))
        meta = second.transaction > meta.transaction ? second : meta;
    else if (file.size >= 2 * page_bytes)
        return damaged(1);
    walk w = {records, file, page_bytes, meta.last_page + 1};
    bool is_short = meta.last_page >= file.size / page_bytes;
    if (file.size < 2 * page_bytes)
        return cut_short(&w);
    limit = is_short ? SIZE_MAX : limit; /* only a whole walk tells whether a page in use is missing */
    if (meta.main.flags & KEYS_REPEAT)
        return dpt_error("expected one record for each key, found an LMDB made with MDB_DUPSORT");
    uint64_t entries = meta.main.entries;
    if (meta.main.depth > MAX_DEPTH || entries > file.size / sizeof(node_head))
        return is_short ? cut_short(&w) : damaged(0);
    w.limit = limit <= entries ? limit : entries + 1;
    if (entries)
        DPT_TRY(walk_page(&w, meta.main.root, meta.main.depth));
    if (records->count != (limit < entries ? limit : entries))
        return dpt_error("the LMDB is damaged: it claims %" PRIu64 " records, and holds another number" REMEDY,
                         entries);
    return DPT_OK;
}
