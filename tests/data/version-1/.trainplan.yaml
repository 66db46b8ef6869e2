stack: mindspeed
ignore: [flag-repeated]
ignore_by_path:
  "*.sh": [swap-modules-without-swap-attention]
extra_flags:
  --fast-restart: switch
  --shard-sizes: {type: int, nargs: "+"}
