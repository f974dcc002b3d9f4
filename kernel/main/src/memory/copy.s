# memmove, memset and memcmp in SSE2. The compiler's own use `rep` prefixes and byte loops, which
# are slow for short records and very slow under emulation. Each length class covers its range
# with accesses that overlap in the middle, and loads before it stores.

.balign 16
.global skelf_move
skelf_move:                         # rdi = to, rsi = from, rdx = length
    mov rax, rdi
    cmp rdx, 16
    jb .Lmove_under_16
    movups xmm0, [rsi]
    movups xmm3, [rsi + rdx - 16]
    cmp rdx, 32
    jbe .Lmove_ends
    movups xmm1, [rsi + 16]
    movups xmm2, [rsi + rdx - 32]
    cmp rdx, 64
    jbe .Lmove_wide_ends
    mov rcx, rdi
    sub rcx, rsi
    cmp rcx, rdx
    lea r8, [rdx - 32]
    jb .Lmove_down                  # The target starts inside the source.
    mov ecx, 32
.Lmove_up:
    movups xmm4, [rsi + rcx]
    movups xmm5, [rsi + rcx + 16]
    movups [rdi + rcx], xmm4
    movups [rdi + rcx + 16], xmm5
    add rcx, 32
    cmp rcx, r8
    jb .Lmove_up
    jmp .Lmove_wide_ends
.Lmove_down:
    movups xmm4, [rsi + r8 - 16]
    movups xmm5, [rsi + r8 - 32]
    movups [rdi + r8 - 16], xmm4
    movups [rdi + r8 - 32], xmm5
    sub r8, 32
    cmp r8, 32
    ja .Lmove_down
.Lmove_wide_ends:
    movups [rdi + 16], xmm1
    movups [rdi + rdx - 32], xmm2
.Lmove_ends:
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm3
    ret
.Lmove_under_16:
    cmp edx, 8
    jb .Lmove_under_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lmove_under_8:
    cmp edx, 4
    jb .Lmove_under_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
.Lmove_under_4:
    test edx, edx
    jz .Lmove_done
    mov r8d, edx
    shr r8d, 1
    movzx ecx, byte ptr [rsi]
    movzx r9d, byte ptr [rsi + r8]
    movzx esi, byte ptr [rsi + rdx - 1]
    mov [rdi], cl
    mov [rdi + r8], r9b
    mov [rdi + rdx - 1], sil
.Lmove_done:
    ret

.balign 16
.global skelf_fill
skelf_fill:                         # rdi = to, sil = byte, rdx = length
    mov rax, rdi
    movzx esi, sil
    movabs rcx, 0x0101010101010101
    imul rsi, rcx
    cmp rdx, 16
    jb .Lfill_under_16
    movq xmm0, rsi
    punpcklqdq xmm0, xmm0
    movups [rdi], xmm0
.Lfill_down:
    movups [rdi + rdx - 16], xmm0
    cmp rdx, 32
    jbe .Lfill_done
    movups [rdi + rdx - 32], xmm0
    sub rdx, 32
    cmp rdx, 16
    ja .Lfill_down
    ret
.Lfill_under_16:
    cmp edx, 8
    jb .Lfill_bytes
    mov [rdi], rsi
    mov [rdi + rdx - 8], rsi
    ret
.Lfill_bytes:
    sub rdx, 1
    jb .Lfill_done
    mov [rdi + rdx], sil
    jmp .Lfill_bytes
.Lfill_done:
    ret

.balign 16
.global skelf_compare
skelf_compare:                      # rdi = left, rsi = right, rdx = length
    xor ecx, ecx
    cmp rdx, 16
    jb .Lcompare_under_16
    sub rdx, 16
.Lcompare_block:
    movups xmm0, [rdi + rcx]
    movups xmm1, [rsi + rcx]
    pcmpeqb xmm0, xmm1
    pmovmskb eax, xmm0
    xor eax, 0xffff
    jnz .Lcompare_found
    cmp rcx, rdx
    je .Lcompare_done
    add rcx, 16
    cmp rcx, rdx
    cmova rcx, rdx
    jmp .Lcompare_block
.Lcompare_under_16:
    cmp edx, 8
    jb .Lcompare_bytes
    mov rax, [rdi]
    xor rax, [rsi]
    jnz .Lcompare_found_bit
    lea rcx, [rdx - 8]
    mov rax, [rdi + rcx]
    xor rax, [rsi + rcx]
    jnz .Lcompare_found_bit
    ret
.Lcompare_bytes:
    xor eax, eax
    cmp rcx, rdx
    je .Lcompare_done
    mov al, [rdi + rcx]
    cmp al, [rsi + rcx]
    jne .Lcompare_differ
    inc rcx
    jmp .Lcompare_bytes
.Lcompare_found_bit:
    bsf rax, rax
    shr eax, 3
    add rcx, rax
    jmp .Lcompare_differ
.Lcompare_found:
    bsf eax, eax
    add rcx, rax
.Lcompare_differ:
    movzx eax, byte ptr [rdi + rcx]
    movzx edx, byte ptr [rsi + rcx]
    sub eax, edx
.Lcompare_done:
    ret
