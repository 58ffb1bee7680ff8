/* A part of libpmemobj.h: typed ids, and the macros that take them. */

/* A type may be two words, such as `struct node`. Pasting turns the first into one of these. */
#define nvpmemobj_of_struct
#define nvpmemobj_of_union
#define nvpmemobj_of_enum

#define TOID(type) union nvpmemobj_of_##type##_nvtoid
#define TOID_TYPE_NUM(type) TOID_TYPE_NUM_OF(*(TOID(type) *)0)
#define TOID_TYPE_NUM_OF(o) (sizeof *(o).nvpmemobj_number - 1)
#define TOID_TYPEOF(o) __typeof__(*(o)._type)
#define TOID_OFFSETOF(o, field) offsetof(TOID_TYPEOF(o), field)

/* The type's number is in the size of what the last member points to. */
#define TOID_DECLARE(type, number)                                                     \
  TOID(type) {                                                                         \
    PMEMoid oid;                                                                       \
    type *_type;                                                                       \
    char (*nvpmemobj_number)[(number) + 1];                                            \
    NVPMEMOBJ_CONSTRUCTORS(nvpmemobj_of_##type##_nvtoid)                               \
  }
#define POBJ_ROOT_TYPE_NUM 0
#define TOID_DECLARE_ROOT(type) TOID_DECLARE(type, POBJ_ROOT_TYPE_NUM)

/* GNU C casts a member to its union. C++ needs a constructor for that. */
#ifdef __cplusplus
#define NVPMEMOBJ_CONSTRUCTORS(name) name() {} name(PMEMoid from) : oid(from) {}
#else
#define NVPMEMOBJ_CONSTRUCTORS(name)
#endif
/* As a block, its value may go unused without a warning. */
#define NVPMEMOBJ_CAST(type, from) (__extension__({ (type)(from); }))

#define TOID_NULL(type) (__extension__(TOID(type)) OID_NULL)
#define TOID_IS_NULL(o) OID_IS_NULL((o).oid)
#define TOID_EQUALS(a, b) OID_EQUALS((a).oid, (b).oid)
#define TOID_VALID(o) (TOID_TYPE_NUM_OF(o) == pmemobj_type_num((o).oid))
#define OID_INSTANCEOF(o, type) (TOID_TYPE_NUM(type) == pmemobj_type_num(o))
#define TOID_ASSIGN(o, value) (__extension__({ (o).oid = (value); (o); }))
#define DIRECT_RW(o) ((__typeof__(*(o)._type) *)pmemobj_direct((o).oid))
#define DIRECT_RO(o) ((const __typeof__(*(o)._type) *)pmemobj_direct((o).oid))
#define D_RW DIRECT_RW
#define D_RO DIRECT_RO

/* Layouts number their types from 1. Programs may leave out the semicolon after all but the first. */

#define POBJ_LAYOUT_BEGIN(name) enum { nvpmemobj_begin_##name = __COUNTER__ }
#define POBJ_LAYOUT_END(name) enum { nvpmemobj_types_##name = __COUNTER__ - nvpmemobj_begin_##name - 1 };
#define POBJ_LAYOUT_TOID(name, type) TOID_DECLARE(type, __COUNTER__ - nvpmemobj_begin_##name);
#define POBJ_LAYOUT_ROOT(name, type) TOID_DECLARE_ROOT(type);
#define POBJ_LAYOUT_NAME(name) #name
#define POBJ_LAYOUT_TYPES_NUM(name) ((size_t)nvpmemobj_types_##name)

/* Atomic allocation and actions */

#define POBJ_ROOT(pop, type) NVPMEMOBJ_CAST(TOID(type), pmemobj_root(pop, sizeof(type)))
#define POBJ_ALLOC(pop, o, type, size, constructor, arg) pmemobj_alloc(pop, (PMEMoid *)(o), size, TOID_TYPE_NUM(type), constructor, arg)
#define POBJ_NEW(pop, o, type, constructor, arg) POBJ_ALLOC(pop, o, type, sizeof(type), constructor, arg)
#define POBJ_ZALLOC(pop, o, type, size) POBJ_ALLOC(pop, o, type, size, NULL, NULL)
#define POBJ_ZNEW(pop, o, type) POBJ_ZALLOC(pop, o, type, sizeof(type))
#define POBJ_REALLOC(pop, o, type, size) pmemobj_realloc(pop, (PMEMoid *)(o), size, TOID_TYPE_NUM(type))
#define POBJ_ZREALLOC POBJ_REALLOC
#define POBJ_FREE(o) pmemobj_free((PMEMoid *)(o))

#define POBJ_XRESERVE_ALLOC(pop, type, size, act, flags) NVPMEMOBJ_CAST(TOID(type), pmemobj_xreserve(pop, act, size, TOID_TYPE_NUM(type), flags))
#define POBJ_XRESERVE_NEW(pop, type, act, flags) POBJ_XRESERVE_ALLOC(pop, type, sizeof(type), act, flags)
#define POBJ_RESERVE_ALLOC(pop, type, size, act) POBJ_XRESERVE_ALLOC(pop, type, size, act, 0)
#define POBJ_RESERVE_NEW(pop, type, act) POBJ_XRESERVE_NEW(pop, type, act, 0)

/* Transactions */

#define TX_XADD_DIRECT(p, flags) pmemobj_tx_xadd_range_direct(p, sizeof *(p), flags)
#define TX_XADD_FIELD_DIRECT(p, field, flags) TX_XADD_DIRECT(&(p)->field, flags)
#define TX_XADD(o, flags) pmemobj_tx_xadd_range((o).oid, 0, sizeof *(o)._type, flags)
#define TX_XADD_FIELD(o, field, flags) TX_XADD_FIELD_DIRECT(D_RO(o), field, flags)
#define TX_ADD_DIRECT(p) TX_XADD_DIRECT(p, 0)
#define TX_ADD_FIELD_DIRECT(p, field) TX_XADD_FIELD_DIRECT(p, field, 0)
#define TX_ADD(o) TX_XADD(o, 0)
#define TX_ADD_FIELD(o, field) TX_XADD_FIELD(o, field, 0)
#define TX_SET_DIRECT(p, field, value) (TX_ADD_FIELD_DIRECT(p, field), (p)->field = (value))
#define TX_SET(o, field, value) TX_SET_DIRECT(D_RW(o), field, value)

#define TX_XALLOC(type, size, flags) NVPMEMOBJ_CAST(TOID(type), pmemobj_tx_xalloc(size, TOID_TYPE_NUM(type), flags))
#define TX_ALLOC(type, size) TX_XALLOC(type, size, 0)
#define TX_NEW(type) TX_ALLOC(type, sizeof(type))
#define TX_ZALLOC TX_ALLOC
#define TX_ZNEW TX_NEW
#define TX_REALLOC(o, size) NVPMEMOBJ_CAST(__typeof__(o), pmemobj_tx_realloc((o).oid, size, TOID_TYPE_NUM_OF(o)))
#define TX_ZREALLOC TX_REALLOC
#define TX_STRDUP pmemobj_tx_strdup
#define TX_WCSDUP pmemobj_tx_wcsdup
#define TX_XSTRDUP pmemobj_tx_xstrdup
#define TX_XWCSDUP pmemobj_tx_xwcsdup
#define TX_XFREE(o, flags) pmemobj_tx_xfree((o).oid, flags)
#define TX_FREE(o) TX_XFREE(o, 0)

NVPMEMOBJ_INLINE void *TX_MEMCPY(void *dest, const void *src, size_t num) { return pmemobj_tx_add_range_direct(dest, num), memcpy(dest, src, num); }
NVPMEMOBJ_INLINE void *TX_MEMSET(void *dest, int c, size_t num) { return pmemobj_tx_add_range_direct(dest, num), memset(dest, c, num); }

/* Iteration */

NVPMEMOBJ_INLINE PMEMoid nvpmemobj_of_type(PMEMoid oid, uint64_t type_num) {
  while (!OID_IS_NULL(oid) && pmemobj_type_num(oid) != type_num) oid = pmemobj_next(oid);
  return oid;
}
NVPMEMOBJ_INLINE PMEMoid POBJ_FIRST_TYPE_NUM(PMEMobjpool *pop, uint64_t type_num) { return nvpmemobj_of_type(pmemobj_first(pop), type_num); }
NVPMEMOBJ_INLINE PMEMoid POBJ_NEXT_TYPE_NUM(PMEMoid oid) { return OID_IS_NULL(oid) ? oid : nvpmemobj_of_type(pmemobj_next(oid), pmemobj_type_num(oid)); }

#define POBJ_FIRST(pop, type) NVPMEMOBJ_CAST(TOID(type), POBJ_FIRST_TYPE_NUM(pop, TOID_TYPE_NUM(type)))
#define POBJ_NEXT(o) NVPMEMOBJ_CAST(__typeof__(o), POBJ_NEXT_TYPE_NUM((o).oid))
#define POBJ_FOREACH(pop, each) for ((each) = pmemobj_first(pop); !OID_IS_NULL(each); (each) = pmemobj_next(each))
#define POBJ_FOREACH_SAFE(pop, each, next) \
  for ((each) = pmemobj_first(pop); !OID_IS_NULL(each) && ((next) = pmemobj_next(each), 1); (each) = (next))
#define POBJ_FOREACH_TYPE(pop, each) \
  for ((each).oid = POBJ_FIRST_TYPE_NUM(pop, TOID_TYPE_NUM_OF(each)); !TOID_IS_NULL(each); \
       (each).oid = nvpmemobj_of_type(pmemobj_next((each).oid), TOID_TYPE_NUM_OF(each)))
#define POBJ_FOREACH_SAFE_TYPE(pop, each, next) \
  for ((each).oid = POBJ_FIRST_TYPE_NUM(pop, TOID_TYPE_NUM_OF(each)); \
       !TOID_IS_NULL(each) && ((next).oid = POBJ_NEXT_TYPE_NUM((each).oid), 1); (each).oid = (next).oid)

/* Lists */

#define POBJ_LIST_HEAD(name, type) struct name { TOID(type) pe_first; PMEMmutex lock; }
#define POBJ_LIST_ENTRY(type) struct { TOID(type) pe_next; TOID(type) pe_prev; }
#define POBJ_LIST_FIRST(head) ((head)->pe_first)
#define POBJ_LIST_EMPTY(head) TOID_IS_NULL(POBJ_LIST_FIRST(head))
#define POBJ_LIST_NEXT(elm, field) (D_RO(elm)->field.pe_next)
#define POBJ_LIST_PREV(elm, field) (D_RO(elm)->field.pe_prev)
#define POBJ_LIST_LAST(head, field) (POBJ_LIST_EMPTY(head) ? POBJ_LIST_FIRST(head) : POBJ_LIST_PREV(POBJ_LIST_FIRST(head), field))

/* The ring ends where it would come round to its start. */
#define NVPMEMOBJ_RING(each, start, step) \
  for ((each) = (start); !TOID_IS_NULL(each); (each).oid = TOID_EQUALS(step, start) ? OID_NULL : (step).oid)
#define POBJ_LIST_FOREACH(each, head, field) NVPMEMOBJ_RING(each, POBJ_LIST_FIRST(head), POBJ_LIST_NEXT(each, field))
#define POBJ_LIST_FOREACH_REVERSE(each, head, field) NVPMEMOBJ_RING(each, POBJ_LIST_LAST(head, field), POBJ_LIST_PREV(each, field))

#define NVPMEMOBJ_LIST(head, field) TOID_OFFSETOF(POBJ_LIST_FIRST(head), field), (head)
#define NVPMEMOBJ_NEW(pop, head, near, before, field, size, constructor, arg) \
  pmemobj_list_insert_new(pop, NVPMEMOBJ_LIST(head, field), near, before, size, TOID_TYPE_NUM_OF(POBJ_LIST_FIRST(head)), constructor, arg)
#define NVPMEMOBJ_MOVE(pop, head, head_new, near, before, elm, field, field_new) \
  pmemobj_list_move(pop, NVPMEMOBJ_LIST(head, field), NVPMEMOBJ_LIST(head_new, field_new), near, before, (elm).oid)

#define POBJ_LIST_INSERT_HEAD(pop, head, elm, field) pmemobj_list_insert(pop, NVPMEMOBJ_LIST(head, field), OID_NULL, 1, (elm).oid)
#define POBJ_LIST_INSERT_TAIL(pop, head, elm, field) pmemobj_list_insert(pop, NVPMEMOBJ_LIST(head, field), OID_NULL, 0, (elm).oid)
#define POBJ_LIST_INSERT_BEFORE(pop, head, near, elm, field) pmemobj_list_insert(pop, NVPMEMOBJ_LIST(head, field), (near).oid, 1, (elm).oid)
#define POBJ_LIST_INSERT_AFTER(pop, head, near, elm, field) pmemobj_list_insert(pop, NVPMEMOBJ_LIST(head, field), (near).oid, 0, (elm).oid)
#define POBJ_LIST_INSERT_NEW_HEAD(pop, head, ...) NVPMEMOBJ_NEW(pop, head, OID_NULL, 1, __VA_ARGS__)
#define POBJ_LIST_INSERT_NEW_TAIL(pop, head, ...) NVPMEMOBJ_NEW(pop, head, OID_NULL, 0, __VA_ARGS__)
#define POBJ_LIST_INSERT_NEW_BEFORE(pop, head, near, ...) NVPMEMOBJ_NEW(pop, head, (near).oid, 1, __VA_ARGS__)
#define POBJ_LIST_INSERT_NEW_AFTER(pop, head, near, ...) NVPMEMOBJ_NEW(pop, head, (near).oid, 0, __VA_ARGS__)
#define POBJ_LIST_REMOVE(pop, head, elm, field) pmemobj_list_remove(pop, NVPMEMOBJ_LIST(head, field), (elm).oid, 0)
#define POBJ_LIST_REMOVE_FREE(pop, head, elm, field) pmemobj_list_remove(pop, NVPMEMOBJ_LIST(head, field), (elm).oid, 1)
#define POBJ_LIST_MOVE_ELEMENT_HEAD(pop, head, head_new, ...) NVPMEMOBJ_MOVE(pop, head, head_new, OID_NULL, 1, __VA_ARGS__)
#define POBJ_LIST_MOVE_ELEMENT_TAIL(pop, head, head_new, ...) NVPMEMOBJ_MOVE(pop, head, head_new, OID_NULL, 0, __VA_ARGS__)
#define POBJ_LIST_MOVE_ELEMENT_BEFORE(pop, head, head_new, near, ...) NVPMEMOBJ_MOVE(pop, head, head_new, (near).oid, 1, __VA_ARGS__)
#define POBJ_LIST_MOVE_ELEMENT_AFTER(pop, head, head_new, near, ...) NVPMEMOBJ_MOVE(pop, head, head_new, (near).oid, 0, __VA_ARGS__)
