//! The entry points, barriers, shuffles and roundings of AMDGPU and NVPTX.
//! The facts are from LLVM's AMDGPUUsage and NVPTXUsage.

use inkwell::attributes::AttributeLoc;
use inkwell::intrinsics::Intrinsic;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{AsValueRef, FunctionValue, InstructionOpcode, InstructionValue};
use llvm_sys::{LLVMAtomicOrdering, LLVMCallConv, core};
use wavefuse_ir::target::{Matrix, Vendor};
use wavefuse_ir::{DType, Target};

use super::emitter::{Emitted, Emitter, Llvm};
use super::opaque::{SCALAR, VECTOR, hidden, possible_store};
use crate::kernel::{Kernel, Type};

/// The pipeline: the `common` passes, then the vendor's own.
pub fn passes(target: &Target, common: &str) -> String {
    // The attributor drops the hidden arguments that a kernel does not use. With the hostcall buffer among
    // them, launches fail on hosts without PCIe atomics.
    if target.vendor == Vendor::Amd { format!("{common},amdgpu-attributor") } else { common.into() }
}

impl<'c> Emitter<'_, 'c> {
    pub fn pick<T>(&self, amd: T, nvidia: T) -> T {
        if self.target.vendor == Vendor::Amd { amd } else { nvidia }
    }

    /// Makes a function an entry point, for workgroups of exactly the kernel's size.
    pub fn mark_as_kernel(&self, function: FunctionValue<'c>) {
        let Kernel { workgroup_size: size, resident_workgroups, .. } = *self.kernel;
        let set = |key, value: &str| {
            function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
        };
        if self.target.vendor == Vendor::Amd {
            function.set_call_conventions(LLVMCallConv::LLVMAMDGPUKERNELCallConv as u32);
            set("amdgpu-flat-work-group-size", &format!("{size},{size}"));
            set("uniform-work-group-size", "true");
            let kind = self.context.get_kind_id("reqd_work_group_size");
            function.as_global_value().set_metadata(self.numbers(&[size, 1, 1]), kind);
        } else {
            function.set_call_conventions(LLVMCallConv::LLVMPTXKernelCallConv as u32);
            set("nvvm.reqntid", &size.to_string());
        }
        if resident_workgroups > 0 {
            // An AMD workgroup's waves are spread over four SIMD units.
            let waves = (resident_workgroups * size / self.target.wave_width).div_ceil(4);
            set(
                self.pick("amdgpu-waves-per-eu", "nvvm.minctasm"),
                &self.pick(waves, resident_workgroups).to_string(),
            );
        }
    }

    pub fn lane(&self) -> Emitted<Llvm<'c>> {
        self.position(
            self.pick("llvm.amdgcn.workitem.id.x", "llvm.nvvm.read.ptx.sreg.tid.x"),
            self.kernel.workgroup_size,
        )
    }

    pub fn workgroup(&self, axis: usize) -> Emitted<Llvm<'c>> {
        let family = self.pick("llvm.amdgcn.workgroup.id", "llvm.nvvm.read.ptx.sreg.ctaid");
        self.position(&format!("{family}.{}", ["x", "y"][axis]), i32::MAX as u32)
    }

    fn position(&self, intrinsic: &str, extent: u32) -> Emitted<Llvm<'c>> {
        let position = self.evaluate(intrinsic, &[], &[])?;
        self.annotate(position, "range", self.numbers(&[0, extent]));
        Ok(position)
    }

    pub fn barrier(&self) -> Emitted<()> {
        if self.target.vendor == Vendor::Amd {
            // LLVM 22 sinks a load from shared memory past fences and barriers, into the block that first uses
            // it. It stops at what may be a store.
            possible_store(self.module, &self.builder)?;
            self.shared_memory_fence(LLVMAtomicOrdering::LLVMAtomicOrderingRelease);
            self.builder.build_call(self.intrinsic("llvm.amdgcn.s.barrier", &[]), &[], "")?;
            self.shared_memory_fence(LLVMAtomicOrdering::LLVMAtomicOrderingAcquire);
        } else {
            let barrier = self.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", &[]);
            self.builder.build_call(barrier, &[self.word(0).into()], "")?;
        }
        Ok(())
    }

    /// NVIDIA's assembler needs no such help.
    pub fn boundary(&self) -> Emitted<()> {
        if self.target.vendor == Vendor::Amd {
            self.builder.build_call(
                self.intrinsic("llvm.amdgcn.sched.barrier", &[]),
                &[self.word(0).into()],
                "",
            )?;
        }
        Ok(())
    }

    /// Orders shared memory alone, so that loads from buffers stay in flight across a barrier.
    fn shared_memory_fence(&self, ordering: LLVMAtomicOrdering) {
        let scope = "workgroup";
        // SAFETY: the context and the positioned builder are alive, the scope's length is given, and the
        // name is a C string. inkwell has no fence with a scope.
        let fence = unsafe {
            let scope = core::LLVMGetSyncScopeID(self.context.raw(), scope.as_ptr().cast(), scope.len());
            InstructionValue::new(core::LLVMBuildFenceSyncScope(
                self.builder.as_mut_ptr(),
                ordering,
                scope,
                c"".as_ptr(),
            ))
        };
        let tag = ["amdgpu-synchronize-as", "local"].map(|word| self.context.metadata_string(word).into());
        fence
            .set_metadata(self.context.metadata_node(&tag), self.context.get_kind_id("mmra"))
            .expect("the tag is a node");
    }

    /// A 32-bit word from the lane whose position differs in the bits of `mask`.
    pub fn shuffle_xor(&self, word: Llvm<'c>, mask: u32) -> Emitted<Llvm<'c>> {
        let all = self.word(u32::MAX);
        if self.target.vendor == Vendor::Nvidia {
            return self.evaluate(
                "llvm.nvvm.shfl.sync.bfly.i32",
                &[],
                &[all, word, self.word(mask), self.word(31)],
            );
        }
        // The source of each of `lanes` lanes, in fields of `bits` bits.
        let sources = |lanes: std::ops::Range<u32>, bits: u32| {
            lanes.rev().fold(0, |fields, lane| (fields << bits) | ((lane ^ mask) % (1 << bits)))
        };
        // Waves of 32 lanes came with RDNA, as did `row_xmask` and `v_permlanex16`.
        let is_rdna = self.target.wave_width == 32;
        // `bound_ctrl` lets LLVM merge a DPP move into the instruction that uses it. From RDNA 3.5 on, it may
        // then swap that instruction's operands to take one from a scalar register, and the result is wrong.
        let bound_ctrl = self.flag(!is_rdna);
        let dpp = |control: u32| {
            let (unused, every) = (self.context.i32_type().get_poison().into(), self.word(0xf));
            self.apply(
                "llvm.amdgcn.update.dpp",
                &[unused, word, self.word(control), every, every, bound_ctrl],
            )
        };
        const ROW_ROTATE_RIGHT: u32 = 0x120;
        const ROW_XOR: u32 = 0x160;
        // DPP and `permlane` stay in registers; `ds` instructions go through the shared memory's crossbar.
        match mask {
            ..4 => dpp(sources(0..4, 2)),
            4..16 if is_rdna => dpp(ROW_XOR + mask),
            _ if is_rdna => {
                let (low, high, no) =
                    (self.word(sources(0..8, 4)), self.word(sources(8..16, 4)), self.flag(false));
                self.apply("llvm.amdgcn.permlanex16", &[word, word, low, high, no, no])
            }
            8 => dpp(ROW_ROTATE_RIGHT + 8),
            // The pattern's fields are an AND, an OR and an XOR mask of five bits each.
            4..8 | 9..32 => {
                self.evaluate("llvm.amdgcn.ds.swizzle", &[], &[word, self.word(0x1f | mask << 10)])
            }
            _ => {
                let partner = self.binop(InstructionOpcode::Xor, self.lane()?, self.word(mask))?;
                let in_wave =
                    self.binop(InstructionOpcode::And, partner, self.word(self.target.wave_width - 1))?;
                self.shuffle(word, in_wave)
            }
        }
    }

    /// A 32-bit word from the lane that `lane` names. Both vendors ignore the bits of it that lie beyond a wave.
    pub fn shuffle(&self, word: Llvm<'c>, lane: Llvm<'c>) -> Emitted<Llvm<'c>> {
        if self.target.vendor == Vendor::Nvidia {
            let arguments = [self.word(u32::MAX), word, lane, self.word(31)];
            return self.evaluate("llvm.nvvm.shfl.sync.idx.i32", &[], &arguments);
        }
        let offset_bytes = self.binop(InstructionOpcode::Mul, lane, self.word(4))?;
        self.evaluate("llvm.amdgcn.ds.bpermute", &[], &[offset_bytes, word])
    }

    /// See [`Instruction::Ballot`](crate::kernel::Instruction::Ballot).
    pub fn ballot(&self, condition: Llvm<'c>, ty: Type) -> Emitted<Llvm<'c>> {
        match self.target.vendor {
            Vendor::Nvidia => {
                self.evaluate("llvm.nvvm.vote.ballot.sync", &[], &[self.word(u32::MAX), condition])
            }
            _ => self.evaluate("llvm.amdgcn.ballot", &[self.llvm_type(ty)], &[condition]),
        }
    }

    /// One of the approximate f32 instructions, by each vendor's name for it.
    pub fn hardware(&self, amd: &str, nvidia: &str, element: Llvm<'c>) -> Emitted<Llvm<'c>> {
        let name = self.pick(amd, nvidia);
        let is_overloaded = Intrinsic::find(name).is_some_and(|intrinsic| intrinsic.is_overloaded());
        self.evaluate(name, is_overloaded.then_some(element.get_type()).as_slice(), &[element])
    }

    /// Rounds f32 to `halves`, which are f16 or bf16.
    ///
    /// AMDGPU merges a plain rounding to f16 with the operation before it: a multiply becomes
    /// `v_fma_mixlo_f16` with an addend of +0, which loses the sign of -0, and a reciprocal becomes
    /// `v_rcp_f16`, which is not correctly rounded. `llvm.arithmetic.fence` is no cure, as it is miscompiled
    /// on uniform values.
    pub fn narrow(&self, value: Llvm<'c>, dtype: DType, halves: BasicTypeEnum<'c>) -> Emitted<Llvm<'c>> {
        let (ty, plain) = (value.get_type(), |value| {
            self.builder.build_cast(InstructionOpcode::FPTrunc, value, halves, "")
        });
        let has_packed_convert = matches!(self.target.matrix, Some(Matrix::Mfma { generation: 4.. }));
        let is_amd = self.target.vendor == Vendor::Amd;
        if is_amd && dtype == DType::BF16 && !has_packed_convert && ty.is_vector_type() {
            self.round_to_bf16(value)
        } else if !is_amd || dtype != DType::F16 {
            plain(value)
        } else if has_packed_convert && ty.is_vector_type() {
            // Only the plain rounding becomes a packed instruction, so LLVM must not see where its operand came from.
            plain(hidden(self.module, &self.builder, value, VECTOR)?)
        } else if matches!(self.target.matrix, Some(Matrix::Wmma | Matrix::WmmaReplicated)) {
            // From RDNA 3 on, the form below gets an encoding that cannot name a register above 127.
            plain(self.each(value, |element| hidden(self.module, &self.builder, element, VECTOR))?)
        } else {
            let name = self.context.metadata_string("round.tonearest");
            let call = self.builder.build_call(
                self.intrinsic("llvm.fptrunc.round", &[halves, ty]),
                &[value.into(), name.into()],
                "",
            )?;
            Ok(call.try_as_basic_value().unwrap_basic())
        }
    }

    /// A term of a sum of floats.
    ///
    /// AMDGPU selects `0 - x` and `-x + 0` as the source modifier `-x`, which is -0 where they are +0. So it
    /// must not see that a term is the constant 0.
    pub fn term(&self, value: Llvm<'c>) -> Emitted<Llvm<'c>> {
        // SAFETY: the value is live, and may be of any kind.
        let is_zero = unsafe { core::LLVMIsNull(value.as_value_ref()) } != 0;
        if self.target.vendor != Vendor::Amd || !is_zero {
            return Ok(value);
        }
        self.each(value, |zero| hidden(self.module, &self.builder, zero, SCALAR))
    }
}
