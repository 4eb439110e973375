# frozen_string_literal: true

require 'digest'

module Trimtab
  # One instance of the group that a group.json describes.
  class Instance
    def initialize(group, index, ip)
      @group = group
      @ip = ip
      @entry = identity(group['group'], index)
    end

    def jobs
      @group['jobs'].map { |job| job['name'] }
    end

    def errand?
      @group['lifecycle'] == 'errand'
    end

    # In MiB, and 0 without a disk.
    def persistent_disk
      @group['persistent_disk']
    end

    def watch_seconds
      @group['watch_milliseconds'] / 1000.0
    end

    # What the templates of a job know as `spec`. Of the properties, only those in `defaults` count.
    def spec(name, defaults)
      job = @group['jobs'].find { |candidate| candidate['name'] == name }
      templates = jobs.map { |each| { 'name' => each } }
      @entry.merge(
        'deployment' => @group['deployment'],
        'job' => { 'name' => @group['name'], 'template' => jobs.first, 'templates' => templates },
        'ip' => @ip,
        'networks' => networks,
        'dns_domain_name' => 'svc',
        'persistent_disk' => persistent_disk,
        'release' => job['release'],
        'links' => job['links'].transform_values { |link| with_instances(link) },
        'properties' => sorted(declared(job['properties'], defaults))
      )
    end

    private

    # Programs write the id to their disks, so it must never change. It leaves out the namespace,
    # which a restore may change.
    def identity(group, index)
      owner, name, azs, address = group.values_at('owner', 'name', 'azs', 'address')
      hex = Digest::SHA256.hexdigest([owner, name, index].join("\0"))
      {
        'address' => "#{address[/[^.]+/]}-#{index}.#{address}",
        'az' => (azs[index % azs.size] unless azs.empty?),
        'bootstrap' => index.zero?,
        'id' => "#{hex[0, 8]}-#{hex[8, 4]}-4#{hex[13, 3]}-8#{hex[17, 3]}-#{hex[20, 12]}",
        'index' => index,
        'name' => name
      }
    end

    def with_instances(link)
      instances = link['instances'] || Array.new(link['count']) { |index| identity(link['group'], index) }
      link.slice('address', 'properties').merge('instances' => instances)
    end

    def networks
      @group['networks'].each_with_index.map do |name, position|
        network = { 'ip' => @ip, 'dns_record_name' => @entry['address'] }
        [name, position.zero? ? network.merge('default' => %w[dns gateway]) : network]
      end.to_h
    end

    def declared(given, defaults)
      defaults.each_with_object({}) do |(name, default), properties|
        *parents, last = name.split('.')
        value = (parents + [last]).reduce(given) { |node, key| node.nil? ? nil : map(node, name)[key] }
        parent = parents.reduce(properties) { |node, key| map(node[key] ||= {}, name) }
        parent[last] = value.nil? ? default : value
      end
    end

    def map(node, property)
      return node if node.is_a?(Hash)

      raise Failure, "a part of the property #{property} is no map; make it one in the manifest"
    end

    # As a director sorts them: maps, but not those within lists.
    def sorted(value)
      return value unless value.is_a?(Hash)

      value.sort_by { |key, _| key.to_s }.to_h.transform_values { |inner| sorted(inner) }
    end
  end
end
