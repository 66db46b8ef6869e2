- id: trainplan
  name: trainplan
  description: Lints Megatron and MindSpeed launch scripts and configs. Needs trainplan on the PATH.
  entry: trainplan check --skip-unrelated
  language: system
  files: \.(sh|bash|slurm|sbatch|sub|job|ya?ml|json|flags|args)$
  require_serial: true
- id: trainplan-fix
  name: trainplan --fix
  description: Applies the safe fixes, and reports what is left. Needs trainplan on the PATH.
  entry: trainplan check --fix --skip-unrelated
  language: system
  files: \.(sh|bash|slurm|sbatch|sub|job|ya?ml|json|flags|args)$
  require_serial: true
