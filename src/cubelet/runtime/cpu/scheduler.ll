; Runs a launch's work items on the calling thread and on a pool of workers that hold no GIL.
; Threads and locks are CPython's own, which need no GIL and exist on every platform.

; kernel, scratch bytes, items that run side by side, the most parts that its items may be cut into
%Program = type { ptr, i64, i64, i64 }
; program, block, the multiple that chunks are of, the least chunk, the number of parts
%Header = type { ptr, ptr, i64, i64, i64 }
; the header, whether it is cancelled, and the parts, each on its own cache line
%Job = type { %Header, i64, [2 x i64], [${MOST_PARTS} x %Part] }
; The next item and the end. A thread starts on its own part, which its cache may still hold from
; the last launch, and then helps with the others.
%Part = type { i64, i64, [6 x i64] }
; whether it sleeps, the lock that it sleeps on, and its own part
%Worker = type { i64, ptr, i64, [5 x i64] }

@threads = internal global i64 1
@main_thread = internal global i64 0
@workers = internal global ptr null
@worker_count = internal global i64 0
@nap_lock = internal global ptr null
; One launch at a time owns the pool. Others run on their own threads until it is free.
@owned = internal global i64 0, align 64
@epoch = internal global i64 0, align 64
@job = internal global ptr null
; The workers that may be looking at the job, which lives on its owner's stack.
@inside = internal global i64 0, align 64

; Forgets the workers: at start, and in the child of a fork.
define void @reset(i64 %threads, i64 %main_thread) {
  store i64 %threads, ptr @threads
  store i64 %main_thread, ptr @main_thread
  store ptr null, ptr @workers
  store i64 0, ptr @worker_count
  store i64 0, ptr @owned
  store ptr null, ptr @job
  store i64 0, ptr @inside
  ret void
}

; The NativeEntry. Gives zero, or -1 with a Python exception set.
define i32 @launch(ptr %program, ptr %block, ptr %grid, i64 %stream) {
  %items = load i64, ptr %grid
  %work.at = getelementptr i64, ptr %grid, i64 1
  %work = load i64, ptr %work.at
  %allocation.at = alloca ptr
  %job = alloca %Job, align 64
  %scratch = call ptr @allocate_scratch(ptr %program, ptr %allocation.at)
  %failed = icmp eq ptr %scratch, null
  br i1 %failed, label %no_memory, label %weigh
no_memory:
  call ptr @PyErr_NoMemory()
  ret i32 -1
weigh:
  %total = call i64 @llvm.umul.fix.sat.i64(i64 %items, i64 %work, i32 0)
  %is_small = icmp ult i64 %total, ${WORK_WORTH_A_THREAD}
  br i1 %is_small, label %small, label %large
small:
  %kernel = load ptr, ptr %program
  call void %kernel(ptr %block, ptr %scratch, i64 0, i64 %items)
  br label %end
large:
  %helpers = call i64 @plan(ptr %job, ptr %program, ptr %block, ptr %grid, i64 %total)
  %outcome = call i32 @lead(ptr %job, ptr %scratch, i64 %helpers)
  br label %end
end:
  %code = phi i32 [0, %small], [%outcome, %large]
  %allocation = load ptr, ptr %allocation.at
  call void @free(ptr %allocation)
  ret i32 %code
}

; Aligned scratch memory, or null if there is none left. Stores what to free.
define internal ptr @allocate_scratch(ptr %program, ptr %allocation.at) {
  %bytes.at = getelementptr %Program, ptr %program, i32 0, i32 1
  %bytes = load i64, ptr %bytes.at
  %is_unused = icmp eq i64 %bytes, 0
  br i1 %is_unused, label %unused, label %allocate
unused:
  store ptr null, ptr %allocation.at
  ret ptr %program
allocate:
  %padded = add i64 %bytes, ${CACHE_LINE}
  %allocation = call ptr @malloc(i64 %padded)
  store ptr %allocation, ptr %allocation.at
  %address = ptrtoint ptr %allocation to i64
  %negated = sub i64 0, %address
  %padding = urem i64 %negated, ${CACHE_LINE}
  %scratch = getelementptr i8, ptr %allocation, i64 %padding
  ret ptr %scratch
}

; Fills the job, and gives the number of workers that are worth waking.
define internal i64 @plan(ptr %job, ptr %program, ptr %block, ptr %grid, i64 %total) {
entry:
  %items = load i64, ptr %grid
  %work.at = getelementptr i64, ptr %grid, i64 1
  %work = load i64, ptr %work.at
  %fewest.at = getelementptr i64, ptr %grid, i64 2
  %fewest = load i64, ptr %fewest.at
  %lanes.at = getelementptr %Program, ptr %program, i32 0, i32 2
  %lanes = load i64, ptr %lanes.at
  %threads = load i64, ptr @threads
  ; Chunks are whole vectors, unless that would leave threads idle.
  %share = udiv i64 %items, %threads
  %odd = urem i64 %share, %fewest
  %even_share = sub i64 %share, %odd
  %capped = call i64 @llvm.umin.i64(i64 %even_share, i64 %lanes)
  %grain = call i64 @llvm.umax.i64(i64 %capped, i64 %fewest)
  %brief = udiv i64 ${WORK_IN_A_CHUNK}, %work
  %least = call i64 @llvm.umax.i64(i64 %brief, i64 %grain)
  %last = sub i64 %items, 1
  %other_chunks = udiv i64 %last, %grain
  %other_threads = sub i64 %threads, 1
  %worthwhile = udiv i64 %total, ${WORK_WORTH_A_THREAD}
  %possible = call i64 @llvm.umin.i64(i64 %other_chunks, i64 %other_threads)
  %helpers = call i64 @llvm.umin.i64(i64 %possible, i64 %worthwhile)
  %most_parts.at = getelementptr %Program, ptr %program, i32 0, i32 3
  %most_parts = load i64, ptr %most_parts.at
  %takers = add i64 %helpers, 1
  %parts = call i64 @llvm.umin.i64(i64 %takers, i64 %most_parts)
  %header.0 = insertvalue %Header zeroinitializer, ptr %program, 0
  %header.1 = insertvalue %Header %header.0, ptr %block, 1
  %header.2 = insertvalue %Header %header.1, i64 %grain, 2
  %header.3 = insertvalue %Header %header.2, i64 %least, 3
  %header.4 = insertvalue %Header %header.3, i64 %parts, 4
  store %Header %header.4, ptr %job
  %cancelled.at = getelementptr %Job, ptr %job, i32 0, i32 1
  store i64 0, ptr %cancelled.at
  %chunks = add i64 %other_chunks, 1
  %chunks_in_part = udiv i64 %chunks, %parts
  %part_size = mul i64 %chunks_in_part, %grain
  br label %cut
cut:
  %number = phi i64 [0, %entry], [%following, %cut]
  %following = add i64 %number, 1
  %is_last = icmp eq i64 %following, %parts
  %begin = mul i64 %number, %part_size
  %past = add i64 %begin, %part_size
  %stop = select i1 %is_last, i64 %items, i64 %past
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 3, i64 %number, i32 0
  %stop.at = getelementptr %Job, ptr %job, i32 0, i32 3, i64 %number, i32 1
  store i64 %begin, ptr %next.at
  store i64 %stop, ptr %stop.at
  br i1 %is_last, label %end, label %cut
end:
  ret i64 %helpers
}

; The calling thread's part of a large launch, with the GIL released.
define internal i32 @lead(ptr %job, ptr %scratch, i64 %helpers) {
entry:
  %thread_state = call ptr @PyEval_SaveThread()
  %wants_help = icmp ne i64 %helpers, 0
  br label %round
round:
  %owned_before = phi i1 [false, %entry], [%owns, %unfinished], [%owns, %poll]
  %alone = xor i1 %owned_before, true
  %asks = and i1 %alone, %wants_help
  br i1 %asks, label %ask, label %work
ask:
  %published = call i1 @publish(ptr %job, i64 %helpers)
  br label %work
work:
  %owns = phi i1 [%owned_before, %round], [%published, %ask]
  %more = call i1 @run_chunks(ptr %job, ptr %scratch, i64 0, i64 ${ROUND_NANOSECONDS})
  br i1 %more, label %unfinished, label %finish
unfinished:
  %thread = call i64 @PyThread_get_thread_ident()
  %main_thread = load i64, ptr @main_thread
  %takes_signals = icmp eq i64 %thread, %main_thread
  br i1 %takes_signals, label %poll, label %round
poll:
  call void @PyEval_RestoreThread(ptr %thread_state)
  %raised = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %interrupted = icmp ne i32 %raised, 0
  br i1 %interrupted, label %cancel, label %round
cancel:
  %cancelled.at = getelementptr %Job, ptr %job, i32 0, i32 1
  store atomic i64 1, ptr %cancelled.at seq_cst, align 8
  br label %finish
finish:
  %code = phi i32 [0, %work], [-1, %cancel]
  br i1 %owns, label %give_back, label %end
give_back:
  call void @withdraw()
  br label %end
end:
  call void @PyEval_RestoreThread(ptr %thread_state)
  ret i32 %code
}

; Takes chunks until none is left (false), or for this long (true). Chunks grow until they take a
; while, and shrink toward the end of a part so that the threads finish together.
define internal i1 @run_chunks(ptr %job, ptr %scratch, i64 %home, i64 %nanoseconds) {
entry:
  %header = load %Header, ptr %job
  %program = extractvalue %Header %header, 0
  %block = extractvalue %Header %header, 1
  %grain = extractvalue %Header %header, 2
  %least = extractvalue %Header %header, 3
  %parts = extractvalue %Header %header, 4
  %kernel = load ptr, ptr %program
  %cancelled.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %threads = load i64, ptr @threads
  %twice_threads = shl i64 %threads, 1
  %shares = udiv i64 %twice_threads, %parts
  %started = call i64 @now()
  br label %look
look:
  %emptied = phi i64 [0, %entry], [%emptied, %run], [%more_emptied, %move_on]
  %wanted = phi i64 [%least, %entry], [%adjusted, %run], [%wanted, %move_on]
  %before = phi i64 [%started, %entry], [%after, %run], [%before, %move_on]
  %turn = add i64 %home, %emptied
  %number = urem i64 %turn, %parts
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 3, i64 %number, i32 0
  %items.at = getelementptr %Job, ptr %job, i32 0, i32 3, i64 %number, i32 1
  %items = load i64, ptr %items.at
  %taken = load atomic i64, ptr %next.at monotonic, align 8
  %cancelled = load atomic i64, ptr %cancelled.at monotonic, align 8
  %left = sub i64 %items, %taken
  %has_items = icmp sgt i64 %left, 0
  %is_wanted = icmp eq i64 %cancelled, 0
  %may_take = and i1 %has_items, %is_wanted
  br i1 %may_take, label %take, label %move_on
take:
  %fair = udiv i64 %left, %shares
  %bounded = call i64 @llvm.umin.i64(i64 %wanted, i64 %fair)
  %at_least = call i64 @llvm.umax.i64(i64 %bounded, i64 %least)
  %odd = urem i64 %at_least, %grain
  %size = sub i64 %at_least, %odd
  %begin = atomicrmw add ptr %next.at, i64 %size monotonic
  %has_work = icmp slt i64 %begin, %items
  br i1 %has_work, label %run, label %move_on
move_on:
  %more_emptied = add i64 %emptied, 1
  %is_done = icmp eq i64 %more_emptied, %parts
  br i1 %is_done, label %end, label %look
run:
  %past = add i64 %begin, %size
  %stop = call i64 @llvm.smin.i64(i64 %past, i64 %items)
  call void %kernel(ptr %block, ptr %scratch, i64 %begin, i64 %stop)
  %after = call i64 @now()
  %elapsed = sub i64 %after, %before
  %is_short = icmp ult i64 %elapsed, ${CHUNK_NANOSECONDS}
  %quadrupled = shl i64 %size, 2
  %quarter = lshr i64 %size, 2
  %reduced = sub i64 %size, %quarter
  %adjusted = select i1 %is_short, i64 %quadrupled, i64 %reduced
  %spent = sub i64 %after, %started
  %has_time = icmp ule i64 %spent, %nanoseconds
  br i1 %has_time, label %look, label %end
end:
  %is_unfinished = phi i1 [false, %move_on], [true, %run]
  ret i1 %is_unfinished
}

define internal i64 @now() {
  %time = alloca { i64, i64 }
  store { i64, i64 } zeroinitializer, ptr %time
  call i32 @timespec_get(ptr %time, i32 1)
  %parts = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %parts, 0
  %fraction = extractvalue { i64, i64 } %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

; Offers the job to the workers, unless another launch has them.
define internal i1 @publish(ptr %job, i64 %helpers) {
entry:
  %was_owned = atomicrmw xchg ptr @owned, i64 1 acquire
  %is_free = icmp eq i64 %was_owned, 0
  br i1 %is_free, label %offer, label %end
offer:
  store atomic ptr %job, ptr @job seq_cst, align 8
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @start_workers(i64 %helpers)
  %workers = load ptr, ptr @workers
  %count = load i64, ptr @worker_count
  %woken = call i64 @llvm.umin.i64(i64 %count, i64 %helpers)
  br label %each
each:
  %number = phi i64 [0, %offer], [%following, %look], [%following, %wake]
  %following = add i64 %number, 1
  %is_done = icmp eq i64 %number, %woken
  br i1 %is_done, label %end, label %look
look:
  %sleeping.at = getelementptr %Worker, ptr %workers, i64 %number
  %sleeping = atomicrmw xchg ptr %sleeping.at, i64 0 seq_cst
  %sleeps = icmp ne i64 %sleeping, 0
  br i1 %sleeps, label %wake, label %each
wake:
  %lock.at = getelementptr %Worker, ptr %workers, i64 %number, i32 1
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %each
end:
  ret i1 %is_free
}

; Waits until no worker has the job, and gives the pool back.
define internal void @withdraw() {
entry:
  store atomic ptr null, ptr @job seq_cst, align 8
  br label %look
look:
  %spins = phi i64 [0, %entry], [%more_spins, %spin], [%more_spins, %nap]
  %more_spins = add i64 %spins, 1
  %inside = load atomic i64, ptr @inside seq_cst, align 8
  %is_empty = icmp eq i64 %inside, 0
  br i1 %is_empty, label %end, label %wait
wait:
  %is_brief = icmp ult i64 %spins, ${SPINS}
  br i1 %is_brief, label %spin, label %nap
spin:
  ${PAUSE}
  br label %look
nap:
  %lock = load ptr, ptr @nap_lock
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 ${NAP_MICROSECONDS}, i32 0)
  br label %look
end:
  store atomic i64 0, ptr @owned release, align 8
  ret void
}

; Starts workers until there are this many, or the system refuses one. Only the owner calls it.
define internal void @start_workers(i64 %wanted) {
entry:
  %known = load ptr, ptr @workers
  %is_first = icmp eq ptr %known, null
  br i1 %is_first, label %set_up, label %each
set_up:
  %nap_lock = call ptr @held_lock()
  store ptr %nap_lock, ptr @nap_lock
  %has_lock = icmp ne ptr %nap_lock, null
  br i1 %has_lock, label %allocate, label %end
allocate:
  %threads = load i64, ptr @threads
  %allocated = call ptr @calloc(i64 %threads, i64 64)
  store ptr %allocated, ptr @workers
  %has_memory = icmp ne ptr %allocated, null
  br i1 %has_memory, label %each, label %end
each:
  %count = load i64, ptr @worker_count
  %has_enough = icmp uge i64 %count, %wanted
  br i1 %has_enough, label %end, label %prepare
prepare:
  %workers = load ptr, ptr @workers
  %worker = getelementptr %Worker, ptr %workers, i64 %count
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %home.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %more = add i64 %count, 1
  store i64 %more, ptr %home.at
  %lock = call ptr @held_lock()
  store ptr %lock, ptr %lock.at
  %is_ready = icmp ne ptr %lock, null
  br i1 %is_ready, label %start, label %end
start:
  %thread = call i64 @PyThread_start_new_thread(ptr @serve, ptr %worker)
  %is_refused = icmp eq i64 %thread, -1
  br i1 %is_refused, label %refused, label %started
started:
  store i64 %more, ptr @worker_count
  br label %each
refused:
  call void @PyThread_free_lock(ptr %lock)
  br label %end
end:
  ret void
}

define internal ptr @held_lock() {
  %lock = call ptr @PyThread_allocate_lock()
  %exists = icmp ne ptr %lock, null
  br i1 %exists, label %hold, label %end
hold:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %end
end:
  ret ptr %lock
}

; A worker's life.
define internal void @serve(ptr %worker) {
entry:
  %allocation.at = alloca ptr
  br label %enter
enter:
  %seen = load atomic i64, ptr @epoch seq_cst, align 8
  atomicrmw add ptr @inside, i64 1 seq_cst
  %job = load atomic ptr, ptr @job seq_cst, align 8
  %has_job = icmp ne ptr %job, null
  br i1 %has_job, label %prepare, label %leave
prepare:
  %program = load ptr, ptr %job
  %scratch = call ptr @allocate_scratch(ptr %program, ptr %allocation.at)
  %can_help = icmp ne ptr %scratch, null
  br i1 %can_help, label %help, label %leave
help:
  %home.at = getelementptr %Worker, ptr %worker, i32 0, i32 2
  %home = load i64, ptr %home.at
  call i1 @run_chunks(ptr %job, ptr %scratch, i64 %home, i64 -1)
  %allocation = load ptr, ptr %allocation.at
  call void @free(ptr %allocation)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 seq_cst
  call void @await_epoch(ptr %worker, i64 %seen)
  br label %enter
}

; Spins briefly, then sleeps, until there has been a job since the one seen.
define internal void @await_epoch(ptr %worker, i64 %seen) {
entry:
  br label %look
look:
  %spins = phi i64 [0, %entry], [%more_spins, %spin]
  %epoch = load atomic i64, ptr @epoch monotonic, align 8
  %is_new = icmp ne i64 %epoch, %seen
  br i1 %is_new, label %end, label %spin
spin:
  ${PAUSE}
  %more_spins = add i64 %spins, 1
  %is_brief = icmp ult i64 %spins, ${SPINS}
  br i1 %is_brief, label %look, label %announce
announce:
  store atomic i64 1, ptr %worker seq_cst, align 8
  %latest = load atomic i64, ptr @epoch seq_cst, align 8
  %has_raced = icmp ne i64 %latest, %seen
  br i1 %has_raced, label %retract, label %sleep
retract:
  ; If the owner has cleared the flag, it releases the lock, and that release must be taken.
  %flag = atomicrmw xchg ptr %worker, i64 0 seq_cst
  %is_cleared = icmp eq i64 %flag, 0
  br i1 %is_cleared, label %sleep, label %end
sleep:
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock = load ptr, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %end
end:
  ret void
}

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @timespec_get(ptr, i32)
declare ptr @PyErr_NoMemory()
declare i32 @PyErr_CheckSignals()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyThread_get_thread_ident()
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyThread_allocate_lock()
declare void @PyThread_free_lock(ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
