//===- Fiber.cpp - A function that can be left and resumed ----------------===//

#include "Fiber.h"

#include "braze/Runtime/Error.h"

#include <sys/mman.h>

using namespace braze;
using namespace braze::runtime::sim;

extern "C" {
/// Pushes the callee-saved registers, exchanges the stack pointer with
/// `*other`, and pops them there.
void brazeSwitchStacks(void **other);
/// A new fiber's first code. It calls the function in r12 with the argument in
/// r13, both of which `Fiber::reset` sets up.
void brazeEnterFiber();
}

#ifdef __x86_64__
// `brazeSwitchStacks` ends in a jump, since a return to another stack is always
// mispredicted.
asm(R"(
  .pushsection .text
  .globl brazeSwitchStacks, brazeEnterFiber
  .hidden brazeSwitchStacks, brazeEnterFiber
brazeSwitchStacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov (%rdi), %rax
  mov %rsp, (%rdi)
  mov %rax, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
brazeEnterFiber:
  mov %r13, %rdi
  call *%r12
  ud2
  .popsection
)");
#endif

static constexpr size_t guardBytes = 4096, stackBytes = size_t(128) << 10;

Fiber::Fiber()
    : stack(
          static_cast<char *>(mmap(nullptr, stackBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (stack == MAP_FAILED)
    throw Error(Error::Kind::DeviceMemory,
                "the simulator has no memory for a thread's stack");
  mprotect(stack, guardBytes, PROT_NONE);
}

Fiber::~Fiber() { munmap(stack, stackBytes); }

void Fiber::reset(void (*entry)(void *), void *data) {
  struct Frame {
    void *r15, *r14, *r13;
    void (*r12)(void *);
    void *rbx, *rbp;
    void (*next)();
  };
  // Stacks start at different places in a page, or they would all compete for
  // one set of the cache.
  constexpr uintptr_t staggers = 61, step = 64;
  uintptr_t stagger =
      reinterpret_cast<uintptr_t>(stack) / stackBytes % staggers * step;
  Frame *frame = reinterpret_cast<Frame *>(stack + stackBytes - stagger) - 1;
  *frame = {.r13 = data, .r12 = entry, .next = brazeEnterFiber};
  saved = frame;
}

void Fiber::resume() { brazeSwitchStacks(&saved); }
void Fiber::suspend() { brazeSwitchStacks(&saved); }
