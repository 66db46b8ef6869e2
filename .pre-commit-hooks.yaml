- id: trainplan
  name: trainplan
  description: Lints Megatron and MindSpeed launch scripts and configs. Needs trainplan on the PATH.
  entry: trainplan check --skip-unrelated
  language: system
  files: \.(sh|bash|slurm|sbatch|sub|job|ya?ml|json|flags|args)$
  require_serial: true
