// A .NET profiler that rewrites IL as a coverage tool does: it puts a call to a probe at the start
// of a method and of each basic block, and mends the branches and exception clauses.
// Rewritten.cs says which methods, through the functions at the end.
#include <assert.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// COM without its headers: an object starts with a table of functions, known by their places.
typedef int (*function)();
typedef struct {
    function *table;
} object;
#define CALL(self, slot, ...) (((object *)(self))->table[slot]((self), __VA_ARGS__))

enum { QUERY, CREATE_INSTANCE = 3, ALLOCATE = 3 };
enum { INITIALIZE = 3, MODULE_LOADED = 14, JIT_STARTED = 23, REJIT_PARAMETERS = 84 };
enum { CALLBACKS = 89 };
enum { FUNCTION_INFO = 15, SET_EVENTS, MODULE_INFO = 20, GET_BODY = 22, GET_ALLOCATOR, SET_BODY };
enum { SET_MAP = 29, REQUEST_REJIT = 73, REQUEST_REVERT };
enum { REJIT_SET_BODY = 4, REJIT_SET_MAP };
enum { MODULE_EVENTS = 0x4, JIT_EVENTS = 0x20, ENABLE_REJIT = 0x40000 };

typedef struct {
    uint32_t first;
    uint16_t second, third;
    uint8_t rest[8];
} guid;
static const guid INFO_4 = {
    0x0d8fdcaa, 0x6257, 0x47bf, {0xb1, 0xbf, 0x94, 0xda, 0xc8, 0x84, 0x66, 0xee}};
static const uint32_t CALLBACK_2 = 0x8a8cc829, CALLBACK_3 = 0x4fd2ed52, CALLBACK_4 = 0x7b63b2e3;

// What the map has: every instruction, the start of each block, or nothing; or the body stays.
enum style { UNTOUCHED, DENSE, SPARSE, UNMAPPED };
enum { MOST = 1024, METHODS = 256, CALL_OPCODE = 0x28, SWITCH = 0x45 };

typedef struct {
    uint32_t original, instrumented, accurate;
} entry;
typedef struct {
    uint32_t flags, try_start, try_size, handler_start, handler_size, class_or_filter;
} clause;
typedef struct {
    uint8_t body[8 * MOST];
    entry map[2 * MOST];
    uint32_t size, entries;
} rewriting;

static object *info;
static uintptr_t module;
static uintptr_t foreign;
static uint32_t probe;
static enum style first_styles[METHODS], rejit_styles[METHODS];
static int rejit_probes[METHODS];
static rewriting latest[METHODS];

static int32_t word_at(const uint8_t *at) {
    int32_t value;
    memcpy(&value, at, 4);
    return value;
}

static uint8_t *put_word(uint8_t *at, uint32_t value) {
    return (uint8_t *)memcpy(at, &value, 4) + 4;
}

static int is_short_branch(int code) { return (code >= 0x2b && code <= 0x37) || code == 0xde; }
static int is_long_branch(int code) { return (code >= 0x38 && code <= 0x44) || code == 0xdd; }

static int length_of(const uint8_t *at) {
    int code = at[0];
    if (code == 0xfe) {
        code = at[1];
        if (code == 0x06 || code == 0x07 || code == 0x15 || code == 0x16 || code == 0x1c) return 6;
        return code >= 0x09 && code <= 0x0e ? 4 : code == 0x12 || code == 0x19 ? 3 : 2;
    }
    if (code == SWITCH) return 5 + 4 * word_at(at + 1);
    if ((code >= 0x0e && code <= 0x13) || code == 0x1f || is_short_branch(code)) return 2;
    if (code == 0x21 || code == 0x23) return 9;
    static const char with_word[] = "\x20\x22\x27\x28\x29\x6f\x70\x71\x72\x73\x74\x75\x79\x7b\x7c"
                                    "\x7d\x7e\x7f\x80\x81\x8c\x8d\x8f\xa3\xa4\xa5\xc2\xc6\xd0";
    return is_long_branch(code) || (code && strchr(with_word, code)) ? 5 : 1;
}

static int count_targets(const uint8_t *at) {
    return *at == SWITCH ? word_at(at + 1) : is_short_branch(*at) || is_long_branch(*at);
}

static int target_of(const uint8_t *code, int at, int index) {
    int next = at + length_of(code + at);
    if (is_short_branch(code[at])) return next + (int8_t)code[at + 1];
    return next + word_at(code + at + (code[at] == SWITCH ? 5 + 4 * index : 1));
}

static int read_clauses(const uint8_t *section, clause *clauses) {
    int fat = section[0] & 0x40;
    int count = fat ? ((uint32_t)word_at(section) >> 8) / 24 : section[1] / 12;
    for (int i = 0; i < count; i++) {
        const uint8_t *at = section + 4 + i * (fat ? 24 : 12);
        if (fat) {
            memcpy(&clauses[i], at, 24);
        } else {
            clauses[i] = (clause){at[0], at[2] | at[3] << 8, at[4], at[5] | at[6] << 8, at[7],
                                  word_at(at + 8)};
        }
    }
    return count;
}

// Another module cannot name the probe, so it gets as many bytes that do nothing.
static uint8_t *put_probe(uint8_t *at, uintptr_t owner) {
    *at = owner == module ? CALL_OPCODE : 0;
    return put_word(at + 1, owner == module ? probe : 0);
}

// `opening` is the number of probes before the first instruction. The map leaves those out.
static rewriting *rewrite(uintptr_t owner, uint32_t token, enum style style, int opening) {
    const uint8_t *header;
    uint32_t whole;
    int failed = CALL(info, GET_BODY, owner, token, &header, &whole);
    assert(!failed);
    // The runtime gives the body that was last set, but takes a map to be from the first.
    static const uint8_t *originals[METHODS];
    if (owner == module) {
        if (!originals[token % METHODS]) originals[token % METHODS] = header;
        header = originals[token % METHODS];
    }
    int tiny = (header[0] & 3) == 2;
    int size = tiny ? header[0] >> 2 : word_at(header + 4);
    const uint8_t *code = header + (tiny ? 1 : 12);
    assert(size < MOST);
    clause clauses[16];
    int count = !tiny && header[0] & 8 ? read_clauses(code + (size + 3) / 4 * 4, clauses) : 0;

    char starts_block[MOST + 1] = {0};
    for (int at = 0; at < size; at += length_of(code + at)) {
        for (int i = 0; i < count_targets(code + at); i++) {
            starts_block[target_of(code, at, i)] = starts_block[at + length_of(code + at)] = 1;
        }
    }
    starts_block[0] = starts_block[size] = 0;

    // Where a branch to each old offset now goes: to its probe, if it has one.
    uint32_t moved[MOST + 1], end = 5 * opening;
    for (int at = 0; at < size; at += length_of(code + at)) {
        moved[at] = end;
        end += 5 * starts_block[at] + (is_short_branch(code[at]) ? 5 : length_of(code + at));
    }
    moved[size] = end;

    rewriting *made = &latest[token % METHODS];
    uint8_t *start = made->body + 12, *out = start;
    made->entries = 0;
    for (int i = 0; i < opening; i++) out = put_probe(out, owner);
    for (int at = 0; at < size; at += length_of(code + at)) {
        if (starts_block[at]) {
            made->map[made->entries++] = (entry){at, out - start, 0};
            out = put_probe(out, owner);
        }
        if (style == DENSE || starts_block[at] || at == 0) {
            made->map[made->entries++] = (entry){at, out - start, 1};
        }
        int length = length_of(code + at), targets = count_targets(code + at);
        int kept = code[at] == SWITCH ? 5 : targets ? 1 : length;
        memcpy(out, code + at, kept);
        if (is_short_branch(*out)) *out = *out == 0xde ? 0xdd : *out + 13;
        out += kept;
        for (int i = 0; i < targets; i++) {
            out = put_word(out, moved[target_of(code, at, i)] - moved[at + length]);
        }
    }
    assert(out - start == end);
    if (style == UNMAPPED) made->entries = 0;

    uint32_t flags = 0x3003 | (tiny ? 0 : header[0] & 0x18), stack = tiny ? 8 : header[2];
    uint32_t locals = tiny ? 0 : word_at(header + 8);
    put_word(put_word(put_word(made->body, flags | stack << 16), end), locals);
    if (count) out = put_word(start + (end + 3) / 4 * 4, 0x41 | (4 + 24 * count) << 8);
    for (clause *each = clauses; each < clauses + count; each++) {
        each->try_size = moved[each->try_start + each->try_size] - moved[each->try_start];
        each->handler_size =
            moved[each->handler_start + each->handler_size] - moved[each->handler_start];
        each->try_start = moved[each->try_start];
        each->handler_start = moved[each->handler_start];
        if (each->flags & 1) each->class_or_filter = moved[each->class_or_filter];
        out = (uint8_t *)memcpy(out, each, 24) + 24;
    }
    made->size = out - made->body;
    return made;
}

static int ignore(void) { return 0; }

static int query(object *self, const guid *wanted, object **found) {
    uint32_t first = wanted->first;
    *found = first == CALLBACK_2 || first == CALLBACK_3 || first == CALLBACK_4 ? self : NULL;
    return *found ? 0 : (int)0x80004002;
}

static int initialize(object *self, object *runtime) {
    int failed = CALL(runtime, QUERY, &INFO_4, &info);
    return failed ? failed : CALL(info, SET_EVENTS, MODULE_EVENTS | JIT_EVENTS | ENABLE_REJIT);
}

static int module_loaded(object *self, uintptr_t loaded, int status) {
    static const uint16_t wanted[] = u"/Rewritten.dll";
    uint16_t name[4096];
    uint32_t length = 0, letters = sizeof wanted / 2;
    CALL(info, MODULE_INFO, loaded, NULL, 4096, &length, name, NULL);
    if (length >= letters && !memcmp(name + length - letters, wanted, sizeof wanted)) {
        module = loaded;
    }
    return 0;
}

static int jit_started(object *self, uintptr_t method, int may_block) {
    uintptr_t class, owner;
    uint32_t token;
    if (CALL(info, FUNCTION_INFO, method, &class, &owner, &token)) return 0;
    // It is done once. Later tiers are compiled from the body that is set now.
    enum style style = UNTOUCHED;
    if (owner == module) {
        style = first_styles[token % METHODS];
        first_styles[token % METHODS] = UNTOUCHED;
    } else if (method == foreign) {
        style = DENSE;
        foreign = 0;
    }
    if (style == UNTOUCHED) return 0;
    rewriting *made = rewrite(owner, token, style, 1);
    object *allocator;
    int failed = CALL(info, GET_ALLOCATOR, owner, &allocator);
    void *(*allocate)(object *, uint32_t) = (void *)allocator->table[ALLOCATE];
    void *body = memcpy(allocate(allocator, made->size), made->body, made->size);
    failed |= CALL(info, SET_BODY, owner, token, body);
    if (made->entries) failed |= CALL(info, SET_MAP, method, 1, made->entries, made->map);
    assert(!failed);
    return 0;
}

static int rejit_parameters(object *self, uintptr_t owner, uint32_t token, object *control) {
    enum style style = rejit_styles[token % METHODS];
    if (style == UNTOUCHED) return 0;
    // Each rewriting is longer than the one before, so that their maps differ.
    rewriting *made = rewrite(owner, token, style, 1 + ++rejit_probes[token % METHODS]);
    int failed = CALL(control, REJIT_SET_BODY, made->size, made->body);
    if (made->entries) failed |= CALL(control, REJIT_SET_MAP, made->entries, made->map);
    assert(!failed);
    return 0;
}

static int create(object *self, object *outer, const guid *wanted, object **made) {
    static function table[CALLBACKS];
    static object profiler = {table};
    for (int i = 0; i < CALLBACKS; i++) table[i] = ignore;
    table[QUERY] = query;
    table[INITIALIZE] = initialize;
    table[MODULE_LOADED] = module_loaded;
    table[JIT_STARTED] = jit_started;
    table[REJIT_PARAMETERS] = rejit_parameters;
    *made = &profiler;
    return 0;
}

int DllGetClassObject(const guid *class, const guid *wanted, object **made) {
    static function table[] = {ignore, ignore, ignore, [CREATE_INSTANCE] = create, ignore};
    static object factory = {table};
    *made = &factory;
    return 0;
}

void rewriter_use_probe(uint32_t token) { probe = token; }

// It must not have been compiled yet.
void rewriter_rewrite(uint32_t token, enum style style) { first_styles[token % METHODS] = style; }

// For a method of the framework. It is precompiled, so this takes effect at its next tier.
void rewriter_rewrite_foreign(uintptr_t method) { foreign = method; }

// The runtime takes these two requests only from a thread that has never run managed code.
static void *request(void *argument) {
    uint32_t *slot_and_token = argument;
    int status;
    return (void *)(intptr_t)CALL(info, slot_and_token[0], 1, &module, slot_and_token + 1, &status);
}

static int request_aside(uint32_t slot, uint32_t token) {
    pthread_t thread;
    void *status;
    pthread_create(&thread, NULL, request, (uint32_t[]){slot, token});
    pthread_join(thread, &status);
    return (intptr_t)status;
}

int rewriter_rejit(uint32_t token, enum style style) {
    rejit_styles[token % METHODS] = style;
    return request_aside(REQUEST_REJIT, token);
}

int rewriter_revert(uint32_t token) { return request_aside(REQUEST_REVERT, token); }

// The map that it last made for the method.
int rewriter_map(uint32_t token, entry **map) {
    *map = latest[token % METHODS].map;
    return latest[token % METHODS].entries;
}
