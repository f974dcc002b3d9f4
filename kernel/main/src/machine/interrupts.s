# One 16-byte entry per vector. Each leaves a `Frame` on the interrupt stack.
.balign 16
.global skelf_interrupt_entries
skelf_interrupt_entries:
.set skelf_vector, 0
.rept 256
    .balign 16
    # The processor pushes an error code only for the exceptions in this mask.
    .if skelf_vector >= 32
        pushq $0
    .elseif ((0x60227d00 >> skelf_vector) & 1) == 0
        pushq $0
    .endif
    pushq $skelf_vector
    jmp skelf_interrupt
    .set skelf_vector, skelf_vector + 1
.endr

skelf_interrupt:
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        push %\register
    .endr
    mov %rsp, %rdi
    # Handlers are built without AVX, so this saves all the vector state that they can change.
    sub $512, %rsp
    fxsave64 (%rsp)
    cld
    call {dispatch}
    fxrstor64 (%rsp)
    add $512, %rsp
    .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
        pop %\register
    .endr
    add $16, %rsp
    iretq
