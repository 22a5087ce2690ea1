cimport cython

from aiomr.runs._bytes cimport Cursor, load_word, prefetch, u8, u32, u64

# A place in the arena, in units of four bytes. 0 is none.
ctypedef u32 Ref

# One distinct key. Its bytes, its marks and its first value follow it.
cdef struct Entry:
    u32 key_size, marks_size, value_size
    u32 partition
    Ref last_chunk  # Of the values after the first.
    u32 kind  # For the caller to define, except for HIDDEN.

cdef enum:
    HIDDEN = 255  # The kind of an entry that can be found but is not sorted.
    PREFIX_SIZE = 12

# Values, each after its size. A key's chunks form a ring.
cdef struct Chunk:
    Ref next
    u32 size, capacity

cdef struct Slot:
    u32 hash
    Ref entry

# Some bytes of a key, so that sorting seldom has to visit the entry.
cdef struct Item:
    u8 prefix[PREFIX_SIZE]
    Ref entry

cdef struct Walk:
    Cursor values
    Ref chunk, last_chunk


@cython.final
cdef class Table:
    cdef u8* arena
    cdef size_t budget, capacity, bottom, top
    cdef Slot* slots
    cdef size_t slot_count, count
    cdef int shift
    cdef size_t partitions
    cdef size_t* bounds  # After `sort`, partition p is items[bounds[p]:bounds[p + 1]].
    cdef Item* items

    cdef inline Entry* entry(self, Ref ref) noexcept:
        return <Entry*>(self.arena + 4 * <size_t>ref)

    cdef inline bint has_room(self, size_t size) noexcept:
        """Whether two more entries and `size` more bytes surely fit."""
        return 2 * (self.count + 2) <= self.slot_count and self.used() + size <= self.capacity

    cdef inline size_t used(self) noexcept:
        cdef size_t reserved = (self.count + 2) * sizeof(Item) + self.slot_count * sizeof(Slot) + 4096
        return self.bottom + (self.capacity - self.top) + reserved

    cdef inline void prefetch_slot(self, u32 hash) noexcept:
        prefetch(self.slots + (<u64>hash >> self.shift))

    cdef inline Ref guess(self, u32 hash) noexcept:
        """The likely entry, or 0. Nearly every key is in its own slot or the next."""
        cdef size_t i = <u64>hash >> self.shift
        cdef Slot slot = self.slots[(i + (self.slots[i].hash != hash)) & (self.slot_count - 1)]
        return slot.entry * (slot.hash == hash)

    cdef inline void prefetch_entry(self, u32 hash, size_t size) noexcept:
        """`size` is about that of its key and value."""
        cdef u8* entry = <u8*>self.entry(self.guess(hash))
        prefetch(entry)
        prefetch(entry + 56)
        if size > 24:
            prefetch(entry + 104)

    cdef inline void prefetch_chunk(self, u32 hash) noexcept:
        """With no entry it reads the arena's first bytes, and fetches something useless."""
        cdef u8* chunk = <u8*>self.entry(self.entry(self.guess(hash)).last_chunk)
        prefetch(chunk)
        prefetch(chunk + 56)

    cdef inline Slot* find(self, const u8* key, size_t size, u32 hash) noexcept:
        """The key's slot, or the empty one where it belongs. The key needs slack after it."""
        cdef size_t i = <u64>hash >> self.shift
        cdef Slot* slot = self.slots + i
        while slot.entry and not (slot.hash == hash and has_key(self.entry(slot.entry), key, size)):
            i = (i + 1) & (self.slot_count - 1)
            slot = self.slots + i
        return slot

    cdef bint make_room(self, size_t size) except -1
    cdef Entry* insert(self, Slot* slot, u32 hash, Entry header) noexcept
    cdef void append(self, Entry* entry, const u8* value, size_t size) noexcept
    cdef Walk walk(self, Entry* entry) noexcept
    cdef const u8* next_value(self, Walk* walk, size_t* size) noexcept
    cdef void sort(self) noexcept
    cdef void sort_items(self, Item* items, size_t count, size_t depth) noexcept
    cdef void sort_ties(self, Item* items, size_t count, size_t depth) noexcept
    cdef void load_prefixes(self, Item* items, size_t count, size_t depth) noexcept
    cdef void wipe_slots(self) noexcept
    cdef void double_slots(self) noexcept
    cdef void clear(self) noexcept
    cdef void drop_arena(self) noexcept
    cdef void close(self) noexcept


cdef inline u8* key_of(Entry* entry) noexcept:
    return <u8*>(entry + 1)

cdef inline u8* marks_of(Entry* entry) noexcept:
    return key_of(entry) + entry.key_size

cdef inline u8* value_of(Entry* entry) noexcept:
    return marks_of(entry) + entry.marks_size

cdef inline bint has_key(Entry* entry, const u8* key, Py_ssize_t size) noexcept:
    cdef const u8* held = key_of(entry)
    cdef int word
    cdef u64 difference = entry.key_size ^ size
    while size > 0 and not difference:
        for word in range(3):
            difference |= load_word(held, size, word) ^ load_word(key, size, word)
        held, key, size = held + 24, key + 24, size - 24
    return not difference
