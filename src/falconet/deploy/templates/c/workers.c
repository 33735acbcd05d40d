/* Threads that sleep until they are woken, and then take tasks until there are no more. */

/* Room for any system's lock or condition. */
typedef struct { long long room[16]; } opaque;

{% if platform.system == "windows" %}
#define KERNEL32 __declspec(dllimport)
KERNEL32 void *CreateThread(void *, size_t, void *(*)(void *), void *, unsigned, unsigned *);
KERNEL32 unsigned WaitForSingleObject(void *, unsigned);
KERNEL32 int CloseHandle(void *), SwitchToThread(void);
KERNEL32 int SleepConditionVariableSRW(opaque *, opaque *, unsigned, unsigned);
KERNEL32 void InitializeSRWLock(opaque *), AcquireSRWLockExclusive(opaque *);
KERNEL32 void ReleaseSRWLockExclusive(opaque *);
KERNEL32 void InitializeConditionVariable(opaque *), WakeAllConditionVariable(opaque *);

#define FOREVER 0xffffffff
#define pthread_create(thread, _, run, argument) !(*(thread) = CreateThread(0, 0, run, argument, 0, 0))
#define pthread_join(thread, _) (WaitForSingleObject(thread, FOREVER), CloseHandle(thread))
#define pthread_mutex_init(lock, _) InitializeSRWLock(lock)
#define pthread_mutex_destroy(lock)
#define pthread_mutex_lock AcquireSRWLockExclusive
#define pthread_mutex_unlock ReleaseSRWLockExclusive
#define pthread_cond_init(signal, _) InitializeConditionVariable(signal)
#define pthread_cond_destroy(signal)
#define pthread_cond_wait(signal, lock) SleepConditionVariableSRW(signal, lock, FOREVER, 0)
#define pthread_cond_broadcast WakeAllConditionVariable
#define sched_yield SwitchToThread
{% else %}
int pthread_create(void **, void *, void *(*)(void *), void *), pthread_join(void *, void **);
int pthread_mutex_init(opaque *, void *), pthread_mutex_destroy(opaque *);
int pthread_mutex_lock(opaque *), pthread_mutex_unlock(opaque *);
int pthread_cond_init(opaque *, void *), pthread_cond_destroy(opaque *);
int pthread_cond_wait(opaque *, opaque *), pthread_cond_broadcast(opaque *);
int sched_yield(void);
{% endif %}

typedef struct {
    opaque lock, signal;
    void (*work)(void *team, long long worker);
    void *team, *threads[{{ threads }}];
    unsigned wakings;
    int started, numbered, stopping;
} workers;

_Static_assert(sizeof(workers) <= {{ workers_bytes }}, "the workers must fit the model's memory");

static void *serve(void *argument) {
    workers *all = argument;
    pthread_mutex_lock(&all->lock);
    const int number = ++all->numbered;
    for (unsigned seen = 0; !all->stopping;) {
        if (seen == all->wakings) {
            pthread_cond_wait(&all->signal, &all->lock);
            continue;
        }
        seen = all->wakings;
        pthread_mutex_unlock(&all->lock);
        all->work(all->team, number);
        pthread_mutex_lock(&all->lock);
    }
    pthread_mutex_unlock(&all->lock);
    return 0;
}

int {{ name }}_yield(void) { return sched_yield(); }

void {{ name }}_wake_workers(workers *all) {
    pthread_mutex_lock(&all->lock);
    all->wakings++;
    pthread_cond_broadcast(&all->signal);
    pthread_mutex_unlock(&all->lock);
}

void {{ name }}_stop_workers(workers *all) {
    pthread_mutex_lock(&all->lock);
    all->stopping = 1;
    pthread_cond_broadcast(&all->signal);
    pthread_mutex_unlock(&all->lock);
    while (all->started) {
        void *thread = all->threads[--all->started];
        pthread_join(thread, 0);
    }
    pthread_cond_destroy(&all->signal);
    pthread_mutex_destroy(&all->lock);
}

/* Starts all of them or none, and says which. */
int {{ name }}_start_workers(workers *all, int count, void (*work)(void *, long long), void *team) {
    all->work = work;
    all->team = team;
    all->wakings = all->started = all->numbered = all->stopping = 0;
    pthread_mutex_init(&all->lock, 0);
    pthread_cond_init(&all->signal, 0);
    for (; all->started < count; all->started++) {
        if (pthread_create(&all->threads[all->started], 0, serve, all)) {
            {{ name }}_stop_workers(all);
            return 0;
        }
    }
    return 1;
}
