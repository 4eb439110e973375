# frozen_string_literal: true

# A director has these loaded, so templates use them without `require`.
require 'json'
require 'ostruct'
require 'set'
require 'shellwords'
require 'yaml'
{ Base64: 'base64', IPAddr: 'ipaddr', OpenSSL: 'openssl', SecureRandom: 'securerandom', URI: 'uri' }
  .each { |constant, library| autoload(constant, library) }

# The part of Active Support that templates may count on.
class Object
  def blank?
    return match?(/\A[[:space:]]*\z/) if is_a?(String)

    respond_to?(:empty?) ? !!empty? : !self
  end

  def present?
    !blank?
  end

  def presence
    self if present?
  end
end

module Trimtab
  # What a template can call.
  module TemplateApi
    # Has the names of which one was needed, and the link that lacks them, if any.
    class UnknownProperty < StandardError
      attr_reader :names, :link

      def initialize(names, link)
        @names = names
        @link = link
        super("no property #{names.join(' or ')}")
      end
    end

    # Its message is the link's name.
    class UnknownLink < StandardError; end

    # The result of `if_p` and `if_link`. Without an owner, a branch has been taken already.
    class Otherwise
      def initialize(owner)
        @owner = owner
      end

      def else
        yield if @owner
      end

      def else_if_p(*names, &block)
        @owner ? @owner.if_p(*names, &block) : self
      end

      def else_if_link(name, &block)
        @owner ? @owner.if_link(name, &block) : self
      end
    end

    # `p` and `if_p`, over `@raw_properties`.
    module Properties
      def p(names, *default)
        found = Array(names).lazy.map { |name| property_at(name) }.reject(&:nil?).first(1) + default
        found.empty? ? raise(UnknownProperty.new(Array(names), @link_name)) : found.first
      end

      def if_p(*names)
        values = names.lazy.map { |name| property_at(name) }.take_while { |value| !value.nil? }.to_a
        return Otherwise.new(self) if values.size < names.size

        yield(*values)
        Otherwise.new(nil)
      end

      private

      def property_at(name)
        name.split('.').reduce(@raw_properties) { |node, key| node.nil? ? nil : node[key] }
      end
    end

    # One of `link(name).instances`.
    class LinkInstance
      include Properties

      attr_reader :name, :index, :id, :az, :address, :bootstrap, :properties

      def initialize(link_name, entry)
        @link_name = link_name
        @name, @index, @id, @az, @address, @bootstrap, @properties =
          entry.values_at('name', 'index', 'id', 'az', 'address', 'bootstrap', 'properties')
        @raw_properties = @properties
      end
    end

    # The result of `link(name)`.
    class Link
      include Properties

      attr_reader :instances, :properties

      def initialize(name, link)
        @link_name = name
        @address = link['address']
        @raw_properties = @properties = link['properties']
        @instances = link['instances'].map { |entry| LinkInstance.new(name, entry) }
      end

      # Kubernetes has no names for a zone or a state of health, so the criteria choose nothing.
      def address(_criteria = {})
        @address or raise UnknownProperty.new(['address'], @link_name)
      end
    end

    # Templates list the networks with `spec.networks.methods(false)`.
    class Spec < OpenStruct
      def methods(inherited = true)
        inherited ? super : to_h.keys
      end
    end

    # The `self` of one template.
    class Context
      include Properties

      attr_reader :name, :index, :spec, :properties, :raw_properties

      def initialize(spec)
        @name, @index, @links, @raw_properties = spec.values_at('name', 'index', 'links', 'properties')
        @spec = as_structs(spec, Spec)
        @properties = as_structs(@raw_properties, OpenStruct)
      end

      def link(name)
        Link.new(name, @links.fetch(name) { raise UnknownLink, name })
      end

      def if_link(name)
        return Otherwise.new(self) unless @links.key?(name)

        yield link(name)
        Otherwise.new(nil)
      end

      def template_binding
        binding
      end

      private

      def as_structs(value, type)
        return value.map { |item| as_structs(item, type) } if value.is_a?(Array)

        value.is_a?(Hash) ? type.new(value.transform_values { |inner| as_structs(inner, type) }) : value
      end
    end
  end
end
