; A pool of threads that share the tasks of one kernel with its caller.
;
; The caller works too, and waits only for tasks that a worker has claimed. So a worker that sleeps
; through a kernel costs time but never the answer, and a caller that finds the pool taken just
; works alone. The locks are CPython's portable ones, which do not involve the interpreter.
; `runtime.py` fills in the words in capitals.

; Its pool, the lock that it sleeps on, whether it does, and its number. The caller's is 0.
%Worker = type { ptr, ptr, i64, i64, [4 x i64] }
%Pool = type {
  i64, [7 x i64], ; 0: tasks unclaimed; the last task that a worker took
  i64, [7 x i64], ; 2: tasks done
  i64, ptr, ptr, i64, ; 4: whether it is taken; the kernel and its pointers
  ptr, i64, [10 x i64], ; 8: a lock that is always held, to nap on; the number of workers
  [0 x %Worker] ; 11
}

declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)

define internal ptr @held_lock() {
  %lock = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  ret ptr %lock
}

define void @start(ptr %pool, i64 %workers) {
entry:
  %nap = call ptr @held_lock()
  %nap.at = getelementptr %Pool, ptr %pool, i64 0, i32 8
  store ptr %nap, ptr %nap.at
  %workers.at = getelementptr %Pool, ptr %pool, i64 0, i32 9
  store i64 %workers, ptr %workers.at
  br label %each
each:
  %number = phi i64 [0, %entry], [%next, %each]
  %worker = getelementptr %Pool, ptr %pool, i64 0, i32 11, i64 %number
  store ptr %pool, ptr %worker
  %lock = call ptr @held_lock()
  %lock.at = getelementptr %Worker, ptr %worker, i64 0, i32 1
  store ptr %lock, ptr %lock.at
  %next = add i64 %number, 1
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 3
  store i64 %next, ptr %thread.at
  call i64 @PyThread_start_new_thread(ptr @work, ptr %worker)
  %more = icmp ult i64 %next, %workers
  br i1 %more, label %each, label %out
out:
  ret void
}

; Claims one task and runs it, if any is left. A kernel cannot end while a task of it is claimed,
; so what is read after the claim is that kernel's. The caller counts its `own` tasks up from the
; first, and workers (-1) count down from the last, so that each finds its part in its own cache.
define internal i1 @run_one(ptr %pool, i64 %own, i64 %thread) noinline {
entry:
  br label %look
look:
  %left = load atomic i64, ptr %pool monotonic, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %none
claim:
  %fewer = sub i64 %left, 1
  %outcome = cmpxchg ptr %pool, i64 %left, i64 %fewer acquire monotonic
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %choose, label %look
choose:
  %is.worker = icmp slt i64 %own, 0
  br i1 %is.worker, label %back, label %run
back:
  %last.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %last = atomicrmw sub ptr %last.at, i64 1 monotonic
  %before = sub i64 %last, 1
  br label %run
run:
  %task = phi i64 [%own, %choose], [%before, %back]
  %kernel.at = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %pointers.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %kernel = load ptr, ptr %kernel.at
  %pointers = load ptr, ptr %pointers.at
  call void %kernel(ptr %pointers, i64 %task, i64 %thread)
  %done.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  atomicrmw add ptr %done.at, i64 1 release
  ret i1 1
none:
  ret i1 0
}

; Kernels come in quick succession, so a worker looks for a while before it sleeps.
define internal void @work(ptr %worker) {
entry:
  %pool = load ptr, ptr %worker
  %lock.at = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %lock = load ptr, ptr %lock.at
  %asleep.at = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %thread = load i64, ptr %thread.at
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %look], [%longer, %wait], [0, %sleep]
  %ran = call i1 @run_one(ptr %pool, i64 -1, i64 %thread)
  br i1 %ran, label %look, label %wait
wait:
  %longer = add i64 %idle, 1
  PAUSE
  %patient = icmp ult i64 %idle, 4096
  br i1 %patient, label %look, label %sleep
sleep:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}

; Waking a worker takes as long as a task, so a short kernel wakes only a few.
define internal void @wake(ptr %pool, i64 %tasks) {
entry:
  %workers.at = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %all = load i64, ptr %workers.at
  %enough = lshr i64 %tasks, 2
  %workers = call i64 @llvm.umin.i64(i64 %all, i64 %enough)
  br label %each
each:
  %number = phi i64 [0, %entry], [%next, %onward]
  %asleep.at = getelementptr %Pool, ptr %pool, i64 0, i32 11, i64 %number, i32 2
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %onward, label %release
release:
  %lock.at = getelementptr %Pool, ptr %pool, i64 0, i32 11, i64 %number, i32 1
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %onward
onward:
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, %workers
  br i1 %more, label %each, label %out
out:
  ret void
}

; Withdraws the unclaimed tasks, waits for the claimed ones, and gives the pool back.
define internal void @finish(ptr %pool, i64 %tasks) {
entry:
  %withdrawn = atomicrmw xchg ptr %pool, i64 0 seq_cst
  %claimed = sub i64 %tasks, %withdrawn
  %done.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  br label %look
look:
  %idle = phi i64 [0, %entry], [%longer, %wait], [%idle, %nap]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %all = icmp eq i64 %done, %claimed
  br i1 %all, label %out, label %wait
wait:
  %longer = add i64 %idle, 1
  PAUSE
  %patient = icmp ult i64 %idle, 8192
  br i1 %patient, label %look, label %nap
nap: ; the worker may be waiting for this very core
  %nap.at = getelementptr %Pool, ptr %pool, i64 0, i32 8
  %lock = load ptr, ptr %nap.at
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 20, i32 0)
  br label %look
out:
  store atomic i64 0, ptr %done.at monotonic, align 8
  %taken.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  store atomic i64 0, ptr %taken.at release, align 8
  ret void
}

; Counts work done, and polls when it is time. False if the run must stop.
define internal i1 @spend(ptr %context, i64 %work) {
entry:
  %fuel.at = getelementptr i64, ptr %context, i64 2
  %fuel = load i64, ptr %fuel.at
  %left = sub i64 %fuel, %work
  %spent = icmp slt i64 %left, 0
  %kept = select i1 %spent, i64 FUEL, i64 %left
  store i64 %kept, ptr %fuel.at
  br i1 %spent, label %ask, label %out
ask:
  %going = call i1 @poll(ptr %context)
  ret i1 %going
out:
  ret i1 1
}

; Runs every task: in order if there is no pool. False if the run must stop.
define i1 @share(ptr %context, ptr %pool, ptr %kernel, ptr %pointers, i64 %tasks, i64 %work) {
entry:
  %lonely = icmp eq ptr %pool, null
  br i1 %lonely, label %alone, label %take
take:
  %taken.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %taken = atomicrmw xchg ptr %taken.at, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %post, label %alone
post:
  %kernel.at = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %pointers.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %last.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  store ptr %kernel, ptr %kernel.at
  store ptr %pointers, ptr %pointers.at
  store i64 %tasks, ptr %last.at
  store atomic i64 %tasks, ptr %pool seq_cst, align 8
  call void @wake(ptr %pool, i64 %tasks)
  br label %together
together:
  %own = phi i64 [0, %post], [%following, %ran.one]
  %ran = call i1 @run_one(ptr %pool, i64 %own, i64 0)
  br i1 %ran, label %ran.one, label %end
ran.one:
  %following = add i64 %own, 1
  %going = call i1 @spend(ptr %context, i64 %work)
  br i1 %going, label %together, label %end
end:
  %finished = phi i1 [1, %together], [0, %ran.one]
  call void @finish(ptr %pool, i64 %tasks)
  ret i1 %finished
alone:
  %task = phi i64 [0, %entry], [0, %take], [%next, %alone]
  call void %kernel(ptr %pointers, i64 %task, i64 0)
  %still = call i1 @spend(ptr %context, i64 %work)
  %next = add i64 %task, 1
  %more = icmp ult i64 %next, %tasks
  %onward = and i1 %more, %still
  br i1 %onward, label %alone, label %out
out:
  ret i1 %still
}
