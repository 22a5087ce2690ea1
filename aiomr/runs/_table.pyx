# cython: auto_pickle=False
"""Distinct keys and their values, hashed and then sorted, within a memory budget.

Entries fill one arena from the bottom, in input order, and chunks of values fill it from the top. The items
that are sorted go in the gap. The hash slots follow the arena in the same mapping, and are the sort's
second array.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy, memset
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from aiomr.runs._bytes cimport *

cdef extern from *:
    """
    #ifdef MADV_HUGEPAGE
    #define prefer_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define prefer_huge_pages(start, size)
    #endif
    """
    void prefer_huge_pages(void*, size_t) noexcept

cdef enum:
    HUGE_PAGE = 1 << 21
    FIRST_SLOTS = 1 << 8
    FIRST_CHUNK = 20
    LARGEST_CHUNK = 2048  # Table.used reserves room for one.
    FEW_ITEMS = 24

cdef size_t LARGEST_ARENA = (<size_t>4 << 32) - HUGE_PAGE  # As far as a Ref reaches.


cdef inline size_t slots_offset(size_t capacity) noexcept:
    return (capacity + SLACK + 63) // 64 * 64


cdef inline size_t mapped_size(size_t capacity) noexcept:
    """The slots count towards the capacity, so they never need more than that again."""
    return slots_offset(capacity) + capacity


cdef u8* map_arena(size_t capacity) except NULL:
    """Pages cost nothing until touched. Those that are used first are small, so a tiny task stays cheap."""
    cdef int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE
    cdef u8* start = <u8*>mmap(NULL, mapped_size(capacity), PROT_READ | PROT_WRITE, flags, -1, 0)
    if start == MAP_FAILED:
        raise MemoryError(f"cannot map {mapped_size(capacity):,} bytes")
    if capacity >= 3 * HUGE_PAGE:
        prefer_huge_pages(start + HUGE_PAGE, capacity - 2 * HUGE_PAGE)
        prefer_huge_pages(start + (capacity // HUGE_PAGE + 2) * HUGE_PAGE, capacity - 2 * HUGE_PAGE)
    return start


# The last arena and its slots, kept for the process's next map attempt: fresh pages cost a fifth of a sort.
cdef u8* spare = NULL
cdef size_t spare_size = 0


cdef u8* take_arena(size_t size) except NULL:
    global spare
    cdef u8* arena = spare
    if spare == NULL or spare_size != size:
        release_spare()
        return map_arena(size)
    spare = NULL
    return arena


cpdef void release_spare() noexcept:
    global spare
    if spare != NULL:
        munmap(spare, mapped_size(spare_size))
    spare = NULL


cdef inline size_t aligned(size_t size) noexcept:
    return (size + 3) & ~(<size_t>3)


@cython.final
cdef class Table:
    def __init__(self, budget, size_t partitions):
        self.budget, self.partitions = max(0, min(budget, LARGEST_ARENA)), partitions
        self.bounds = <size_t*>PyMem_Calloc(partitions + 2, sizeof(size_t))
        if self.bounds == NULL:
            raise MemoryError

    def __dealloc__(self):
        self.close()
        PyMem_Free(self.bounds)

    cdef bint make_room(self, size_t size) except -1:
        """Make `has_room(size)` true. That always works on an empty table, even past the budget."""
        if self.count:
            if self.used() + size + self.slot_count * sizeof(Slot) > self.capacity:
                return False
            self.double_slots()
            return True
        self.drop_arena()
        self.slot_count = self.slot_count or FIRST_SLOTS
        size = aligned(max(self.budget, self.used() + size + 4))
        self.arena = take_arena(size)
        self.capacity, self.top, self.bottom = size, size, 4
        self.slots = <Slot*>(self.arena + slots_offset(size))
        self.wipe_slots()
        return True

    cdef void wipe_slots(self) noexcept:
        memset(self.slots, 0, self.slot_count * sizeof(Slot))
        self.shift = leading_zeros(self.slot_count) - 31

    cdef void double_slots(self) noexcept:
        """The used slots wait in the arena's gap, which has room for an item for each."""
        cdef Slot* used = <Slot*>(self.arena + self.bottom)
        cdef size_t old, i, count = 0
        for old in range(self.slot_count):
            used[count] = self.slots[old]
            count += self.slots[old].entry != 0
        self.slot_count *= 2
        self.wipe_slots()
        for old in range(count):
            i = <u64>used[old].hash >> self.shift
            while self.slots[i].entry:
                i = (i + 1) & (self.slot_count - 1)
            self.slots[i] = used[old]

    cdef void clear(self) noexcept:
        """Empty the table. Its slots are wiped only if it is used again."""
        memset(self.bounds, 0, (self.partitions + 2) * sizeof(size_t))
        self.count = 0
        self.drop_arena()

    cdef void drop_arena(self) noexcept:
        global spare, spare_size
        if self.arena != NULL:
            release_spare()
            spare, spare_size = self.arena, self.capacity
            if self.capacity > aligned(self.budget):
                release_spare()
        self.arena, self.capacity, self.top, self.bottom = NULL, 0, 0, 0

    cdef void close(self) noexcept:
        if self.bounds != NULL:
            self.slot_count = 0
            self.clear()

    cdef Entry* insert(self, Slot* slot, u32 hash, Entry header) noexcept:
        """Add an entry at the empty slot that `find` gave. The caller fills in its bytes."""
        cdef Entry* entry = <Entry*>(self.arena + self.bottom)
        entry[0] = header
        slot.hash, slot.entry = hash, self.bottom // 4
        self.bottom += size_of(entry)
        self.count += 1
        if header.kind != HIDDEN:
            self.bounds[header.partition + 2] += 1
        return entry

    cdef void append(self, Entry* entry, const u8* value, size_t size) noexcept:
        cdef Chunk* last = <Chunk*>self.entry(entry.last_chunk) if entry.last_chunk else NULL
        cdef Chunk* chunk = last
        cdef size_t capacity, needed = size + (1 if size < 128 else 5)
        cdef u8* to
        if last == NULL or last.size + needed > last.capacity:
            capacity = FIRST_CHUNK if last == NULL else min(2 * <size_t>last.capacity, <size_t>LARGEST_CHUNK)
            capacity = aligned(max(capacity, needed))
            self.top -= sizeof(Chunk) + capacity
            entry.last_chunk = self.top // 4
            chunk = <Chunk*>(self.arena + self.top)
            chunk[0] = Chunk(entry.last_chunk if last == NULL else last.next, 0, capacity)
            if last != NULL:
                last.next = entry.last_chunk
        to = store_varint(<u8*>(chunk + 1) + chunk.size, size)
        memcpy(to, value, size)
        chunk.size = to + size - <u8*>(chunk + 1)

    cdef Walk walk(self, Entry* entry) noexcept:
        """Start on the values after the first."""
        return Walk(Cursor(NULL, NULL), 0, entry.last_chunk)

    cdef const u8* next_value(self, Walk* walk, size_t* size) noexcept:
        cdef Chunk* chunk
        if walk.values.at == walk.values.end:
            if walk.chunk == walk.last_chunk:
                return NULL
            walk.chunk = (<Chunk*>self.entry(walk.chunk if walk.chunk else walk.last_chunk)).next
            chunk = <Chunk*>self.entry(walk.chunk)
            prefetch(self.entry(chunk.next))
            walk.values = Cursor(<u8*>(chunk + 1), <u8*>(chunk + 1) + chunk.size)
        size[0] = take_varint(&walk.values)
        return take(&walk.values, size[0])

    cdef void sort(self) noexcept:
        """Fill `items` and `bounds`. Nothing can be found or added afterwards, until `clear`."""
        cdef size_t p, at = 4
        cdef Entry* entry
        cdef Item* item
        self.items = <Item*>(self.arena + (self.bottom + SLACK + 15) // 16 * 16)
        for p in range(self.partitions):
            self.bounds[p + 2] += self.bounds[p + 1]
        while at < self.bottom:
            entry = <Entry*>(self.arena + at)
            prefetch(self.arena + at + 1024)
            if entry.kind != HIDDEN:
                item = self.items + self.bounds[entry.partition + 1]
                self.bounds[entry.partition + 1] += 1
                item.entry = at // 4
                load_prefix(item, entry, 0)
            at += size_of(entry)
        for p in range(self.partitions):
            self.sort_items(self.items + self.bounds[p], self.bounds[p + 1] - self.bounds[p], 0)

    cdef void sort_items(self, Item* items, size_t count, size_t depth) noexcept:
        """A radix sort of distinct keys that agree before `depth`, where their prefixes start.

        It recurses on all but the largest bucket, so the stack stays shallow whatever the keys.
        """
        cdef u32 ends[256]
        cdef size_t start, size, largest_start, largest_size
        cdef int byte
        while count > 1:
            byte = first_difference(items, count)
            if byte == PREFIX_SIZE:
                depth += PREFIX_SIZE
                self.load_prefixes(items, count, depth)
                continue
            if count <= FEW_ITEMS:
                insertion_sort(items, count)
                self.sort_ties(items, count, depth)
                return
            distribute(items, count, byte, ends, <Item*>self.slots)
            start = largest_start = largest_size = 0
            while start < count:
                size = ends[items[start].prefix[byte]] - start
                if size > largest_size:
                    self.sort_items(items + largest_start, largest_size, depth)
                    largest_start, largest_size = start, size
                elif size > 1:
                    self.sort_items(items + start, size, depth)
                start += size
            items, count = items + largest_start, largest_size

    cdef void sort_ties(self, Item* items, size_t count, size_t depth) noexcept:
        cdef size_t i, start = 0
        for i in range(1, count + 1):
            if i == count or precedes(items + start, items + i):
                if i - start > 1:
                    self.sort_items(items + start, i - start, depth)
                start = i

    cdef void load_prefixes(self, Item* items, size_t count, size_t depth) noexcept:
        cdef size_t i
        for i in range(count):
            if i + 16 < count:
                prefetch(key_of(self.entry(items[i + 16].entry)))
            load_prefix(items + i, self.entry(items[i].entry), depth)


cdef inline size_t size_of(Entry* entry) noexcept:
    return aligned(sizeof(Entry) + entry.key_size + entry.marks_size + entry.value_size)


cdef inline void load_prefix(Item* item, Entry* entry, size_t depth) noexcept:
    """No key is the start of another, so none that still ties has ended before `depth`."""
    store64(item.prefix, load_word(key_of(entry) + depth, entry.key_size - depth, 0))
    store32(item.prefix + 8, load_word(key_of(entry) + depth, entry.key_size - depth, 1))


cdef inline bint precedes(const Item* a, const Item* b) noexcept:
    cdef u64 x = swap64(load64(a.prefix)), y = swap64(load64(b.prefix))
    return (x < y) | ((x == y) & (swap32(load32(a.prefix + 8)) < swap32(load32(b.prefix + 8))))


cdef inline int first_difference(const Item* items, size_t count) noexcept:
    """The first byte on which the prefixes do not all agree, or PREFIX_SIZE."""
    cdef u64 high = 0, low = 0
    cdef size_t i
    for i in range(1, count):
        high |= load64(items[i].prefix) ^ load64(items.prefix)
        low |= load32(items[i].prefix + 8) ^ load32(items.prefix + 8)
    return leading_zeros(swap64(high)) // 8 if high else 8 + leading_zeros(swap64(low | <u64>1 << 32)) // 8


cdef inline void insertion_sort(Item* items, size_t count) noexcept:
    cdef size_t i, j
    cdef Item item
    for i in range(1, count):
        item, j = items[i], i
        while j and precedes(&item, items + j - 1):
            items[j] = items[j - 1]
            j -= 1
        items[j] = item


cdef inline void distribute(Item* items, size_t count, int byte, u32* ends, Item* spare) noexcept:
    """Order the items by one byte, and leave in `ends` where each value of it ends."""
    cdef size_t i
    cdef u32 size, total = 0
    cdef int digit, least = 255, most = 0
    memset(ends, 0, 256 * sizeof(u32))
    for i in range(count):
        digit = items[i].prefix[byte]
        ends[digit] += 1
        least, most = min(least, digit), max(most, digit)
    for digit in range(least, most + 1):
        size, ends[digit] = ends[digit], total
        total += size
    for i in range(count):
        digit = items[i].prefix[byte]
        spare[ends[digit]] = items[i]
        ends[digit] += 1
    memcpy(items, spare, count * sizeof(Item))
