name: sandbox
version: '1.0'
profile: sandbox
flags:
  send_anonymous_usage_stats: false
