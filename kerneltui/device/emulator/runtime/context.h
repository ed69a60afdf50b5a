// Switching from one stack to another.
#pragma once
#include <stddef.h>

#if defined(__x86_64__) && !defined(KERNELTUI_UCONTEXT)

extern "C" void __kt_switch_stack(void** save, void* resume);

// Only the registers that a call must preserve; swapcontext also makes a system call.
asm(R"(
  .pushsection .text
  .hidden __kt_switch_stack
  .globl __kt_switch_stack
  .type __kt_switch_stack, @function
__kt_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace __kt {

struct Context {
  void* stack_pointer;

  void prepare(char* stack, size_t size, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + size);
    top[-1] = nullptr;  // The place of entry's return address, which keeps the ABI's alignment.
    top[-2] = reinterpret_cast<void*>(entry);
    stack_pointer = top - 8;  // Below the six saved registers.
  }
  void switch_to(Context& next) { __kt_switch_stack(&stack_pointer, next.stack_pointer); }
};

}  // namespace __kt

#else
#include <ucontext.h>

namespace __kt {

struct Context {
  ucontext_t state;

  void prepare(char* stack, size_t size, void (*entry)()) {
    getcontext(&state);
    state.uc_stack.ss_sp = stack;
    state.uc_stack.ss_size = size;
    state.uc_link = nullptr;
    makecontext(&state, entry, 0);
  }
  void switch_to(Context& next) { swapcontext(&state, &next.state); }
};

}  // namespace __kt

#endif
