name: store

releases:
- {name: valkey, version: 1}

update:
  update_watch_time: 1000-30000

instance_groups:
- name: valkey
  instances: 3
  persistent_disk: 1024
  jobs:
  - name: valkey
    release: valkey
    properties:
      password: ((password))
      tls: ((tls))
      quarks:
        ports: [{name: valkey, internal: 6379}]
- name: smoke-tests
  lifecycle: errand
  instances: 1
  jobs:
  - {name: smoke-tests, release: valkey}

variables:
- {name: password, type: password}
- {name: ca, type: certificate, options: {is_ca: true, common_name: store, key_length: 2048}}
- name: tls
  type: certificate
  options: {ca: ca, common_name: valkey, alternative_names: [store.example], key_length: 2048}
